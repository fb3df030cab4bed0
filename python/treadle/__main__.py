"""Starts the `treadle` command that the installed package carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    command = Path(__file__).parent / "bin" / "treadle"
    os.execv(command, ["treadle", *sys.argv[1:]])


if __name__ == "__main__":
    main()
