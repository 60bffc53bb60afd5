"""`python -m stnkit` is the `stnkit` command."""

from stnkit.cli import main

if __name__ == "__main__":
    main()
