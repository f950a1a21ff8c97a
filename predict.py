"""The same as `hmr predict`. See `python predict.py --help`."""

import sys

from hmr_cli.main import run_and_exit

if __name__ == "__main__":
    run_and_exit(["predict", *sys.argv[1:]])
