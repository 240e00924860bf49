"""`python train.py` is `shiftjax train`."""

import sys

from shiftjax.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
