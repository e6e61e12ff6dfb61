"""The `sparkwheels` program."""

import gc


def main() -> None:
    gc.set_threshold(100_000)  # A short run is mostly imports, which leave no garbage to look for.
    from sparkwheels import cli

    cli.main()


if __name__ == "__main__":
    main()
