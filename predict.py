"""The same as `hmr predict`. See `python predict.py --help`."""

import sys

from hmr_cli.main import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
