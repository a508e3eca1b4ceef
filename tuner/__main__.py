"""The entry point of the `tuner` command and of `python -m tuner`. The commands are in `tuner.cli`."""

import sys

EXIT_INTERRUPTED = 130
"""The status that shells give to a program that Ctrl-C ended."""


def main() -> None:
    """Run the command line. The imports are inside the `try`, so that an early Ctrl-C shows no traceback."""
    try:
        from tuner.imports import claim_our_packages

        claim_our_packages()  # A module of the user's, such as `collectors.py`, must not be taken for ours.
        from tuner.cli import main as command_line

        command_line.main()
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)


if __name__ == "__main__":
    main()
