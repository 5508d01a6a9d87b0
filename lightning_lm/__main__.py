import sys

from lightning_lm.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
