"""The same as `hmr train`. See `python train.py --help`."""

import sys

from hmr_cli.main import run_and_exit

if __name__ == "__main__":
    run_and_exit(["train", *sys.argv[1:]])
