"""The same as `hmr evaluate`. See `python evaluate.py --help`."""

import sys

from hmr_cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
