"""The same as `hmr train`. See `python train.py --help`."""

import sys

from hmr_cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
