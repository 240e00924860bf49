"""`python train.py` is `shiftjax train`."""

import sys

from shiftjax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
