"""The same as `hmr evaluate`. See `python evaluate.py --help`."""

import sys

from hmr_cli.main import run_and_exit

if __name__ == "__main__":
    run_and_exit(["evaluate", *sys.argv[1:]])
