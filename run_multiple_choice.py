"""`accelerate launch run_multiple_choice.py ...` is the same program as `hf-mcqa train ...`."""

import sys

from hf_mcqa import cli


def main() -> None:
    cli.main(["train", *sys.argv[1:]])


if __name__ == "__main__":
    main()
