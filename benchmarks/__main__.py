"""Times hf-mcqa beside stock transformers: same model, data, batch and precision, interleaved in one run."""

import argparse
from importlib import import_module

SUITES = "accuracy audit training prediction cloze decoders features retrieval memory speedups gpu".split()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--data", help="A file or folder of labelled questions; cloze needs blanks.")
    parser.add_argument("--validation", help="Labelled questions to score on, for accuracy; or the decoders' shots.")
    parser.add_argument("--corpus", help="A MediaWiki dump or text files, for retrieval.")
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--batch", type=int, default=16, help="Questions in a training batch.")
    parser.add_argument("--questions", type=int, default=160, help="Questions that each contender gets.")
    parser.add_argument("--rounds", type=int, default=3, help="Times each contender runs; the median is reported.")
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME", help="Run only these contenders.")
    parser.add_argument("--task", default="arc", help="For decoders: arc, hellaswag, winogrande or mmlu.")
    parser.add_argument("--shots", type=int, default=0, help="For decoders: solved questions before each.")
    parser.add_argument("--dtype", help="The precision of every contender. Default: the best that the hardware has.")
    parser.add_argument("--warm", action="store_true", help="For training: time a second epoch, not a whole run.")
    parser.add_argument("--scores_only", action="store_true", help="For decoders: compare scores, and time nothing.")
    setup = parser.parse_args()
    if not setup.data and setup.suites != ["gpu"]:
        parser.error("--data is required")
    for suite in setup.suites:
        print(f"\n## {suite}: {setup.model}, {setup.data}\n" if setup.data else "")
        import_module(f"benchmarks.{suite}").main(setup)


if __name__ == "__main__":
    main()
