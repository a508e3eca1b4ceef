import sys


def main() -> None:
    try:
        from tuner.imports import claim_our_packages

        claim_our_packages()
        from tuner.cli import main as command_line

        command_line.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
