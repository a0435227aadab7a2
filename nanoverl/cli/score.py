"""Score a file of responses, or a run's saved rollouts, under a rubric."""

import argparse
from pathlib import Path

from nanoverl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="FILE|RUN", help="rows with a response and a gold or tests, or a run's folder")
    add("--out", type=Path, metavar="FILE", help="the rows with their scores, as JSONL; optional for a run")
    rubric = parser.add_mutually_exclusive_group()
    rubric.add_argument("--recipe", help="use the rubric of this shipped recipe or YAML file (a run has its own)")
    rubric.add_argument("--rubric", help="YAML, or a file of it: '{accuracy: 1, format: 0.2}' (default: correctness)")
    add("overrides", metavar="key=value", nargs="*", default=[], help="nanoverl.rewards.TERM=WEIGHT")
    add("--answer-key", metavar="COLUMN", help="the file's column of golds (default: detected)")
    add("--in-reasoning", action="store_true", help="the file's prompts ended with an open <think>")
    add("--steps", metavar="A-B", help="score only this step of the run, or these steps")


def run(args: argparse.Namespace) -> int:
    source = args.source.expanduser()
    text, errors = (_score_run if source.is_dir() else _score_file)(source, args)
    print(text)
    if args.out:
        print(f"Wrote {args.out}")
    return 1 if errors else 0


def _score_file(file: Path, args: argparse.Namespace) -> tuple[str, int]:
    from nanoverl.config.rubric import rubric_from
    from nanoverl.evaluation.score_file import score_file

    if not file.exists():
        raise InputError(f"there is no file or run folder {file}")
    if args.steps or not args.out:
        raise InputError(f"--steps is for a run, and {file} is a file" if args.steps else "a file needs --out FILE")
    rubric = rubric_from(args.recipe, args.rubric, args.overrides)
    totals = score_file(file, args.out, rubric, in_reasoning=args.in_reasoning, answer_key=args.answer_key)
    return totals.text(), totals.statuses["error"]


def _score_run(folder: Path, args: argparse.Namespace) -> tuple[str, int]:
    from nanoverl.config.rubric import rubric_from
    from nanoverl.evaluation.rescore import rescore_run
    from nanoverl.runs.folder import CONFIG, read_run
    from nanoverl.runs.rollouts import step_range

    if args.in_reasoning or args.answer_key:
        raise InputError("--in-reasoning is for a file, as is --answer-key. A run's rollouts have prompts and golds")
    read_run(folder)  # refuses a newer format
    own, steps = folder / CONFIG, step_range(args.steps)
    recipe = args.recipe or (str(own) if own.is_file() and not args.rubric else None)
    changes = rescore_run(folder, args.out, rubric_from(recipe, args.rubric, args.overrides), steps)
    return changes.text(), changes.after.statuses["error"]
