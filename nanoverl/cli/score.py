"""Score a file of responses under a rubric."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="rows with a response and a gold, or tests")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the rows with their scores, as JSONL")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--recipe", help="use the rubric of this shipped recipe or YAML file")
    source.add_argument("--rubric", help="YAML, or a file of it: '{accuracy: 1, format: 0.2}' (default: correctness)")
    parser.add_argument("overrides", metavar="key=value", nargs="*", default=[], help="nanoverl.rewards.TERM=WEIGHT")
    parser.add_argument("--in-reasoning", action="store_true", help="the prompts ended with an open <think>")


def run(args: argparse.Namespace) -> int:
    from nanoverl.config.rubric import rubric_from
    from nanoverl.evaluation.score_file import score_file

    rubric = rubric_from(args.recipe, args.rubric, args.overrides)
    tally = score_file(args.file, args.out, rubric, in_reasoning=args.in_reasoning)
    print(tally.text())
    print(f"Wrote {args.out}")
    return 1 if tally.statuses["error"] else 0
