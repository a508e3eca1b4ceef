from tuner.imports import claim_siblings


def main() -> None:
    claim_siblings()
    from tuner.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
