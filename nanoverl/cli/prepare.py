"""Turn a preset, a hub id, a file or a mixture into a training file of gradable problems, or of conversations."""

import argparse

from nanoverl.data.presets import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Presets: {', '.join(PRESETS)}."
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a preset, a hub id, a datasets folder, a file (parquet, JSON, JSONL, CSV, TSV, xlsx) or a mixture (YAML)",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to write to")
    parser.add_argument("--split", help="the split to read, and the output's name (default: train)")

    add = parser.add_argument_group("reading").add_argument
    add(
        "--sft",
        action=argparse.BooleanOptionalAction,
        help="read conversations, for `nanoverl sft` (default: detected)",
    )
    add("--config", help="a hub data set's config")
    add("--revision", help="a hub data set's branch, tag or commit")
    add("--sheet", help="a workbook's sheet (default: the one with the problems)")
    add("--encoding", help="a text file's encoding (default: detected)")
    add("--question-key", metavar="COLUMN", help="the column of problems or conversations (default: detected)")
    add("--answer-key", metavar="COLUMN", help="the column of answers, tests or replies (default: detected)")
    add("--decimal-comma", action="store_true", default=None, help="read the answer 2,5 as 2.5")
    add("--trust-answers", action="store_true", default=None, help="keep answers that look changed by a spreadsheet")

    add = parser.add_argument_group("prompts").add_argument
    add("--instruction", metavar="TEXT", help="follows each problem; '' for none (default: asks for a boxed answer)")
    add("--system-prompt", metavar="TEXT", help="replaces the source's; '' for none")
    add("--data-source", metavar="NAME", help="the name under which scores are reported (default: the source's)")

    add = parser.add_argument_group("choosing rows").add_argument
    add("--model", help="drop prompts that are too long under this model's chat template")
    add("--max-prompt-tokens", type=int, metavar="N", help="the limit for --model (default: 1024)")
    add("--decontaminate", action="extend", nargs="+", metavar="BENCHMARK", help="drop problems found in these")
    add("--ngram", type=int, metavar="N", help="words in an n-gram, for --decontaminate (default: 8)")
    add("--min-overlap", type=float, metavar="SHARE", help="shared n-grams that make a match (default: 0.5)")
    add("--where", action="append", metavar="CONDITION", help="keep rows such as 'level>=3'; may be repeated")
    add("--evaluation", metavar="DIR", help="keep problems that this `nanoverl eval` got both right and wrong")
    add(
        "--pass-rate",
        type=float,
        nargs=2,
        metavar=("MIN", "MAX"),
        help="or those whose pass rate there is in this range",
    )
    add("--fraction", type=float, metavar="SHARE", help="keep this share of the clean rows, chosen at random")
    add("--limit", type=int, metavar="N", help="keep only the first N of each source's clean rows")
    add("--held-out", type=float, metavar="SHARE", help="move this share of them, such as 0.1, to test.parquet")
    add("--seed", type=int, help="for --fraction and --held-out (default: 0)")
    add(
        "--benchmark",
        action=argparse.BooleanOptionalAction,
        help="keep every problem, and only warn (default: for benchmark presets, and the splits test and validation)",
    )


def run(args: argparse.Namespace) -> None:
    from nanoverl.data.prepare import prepare
    from nanoverl.data.summary import summary

    if args.decontaminate:
        args.decontaminate = [name for text in args.decontaminate for name in text.split(",")]
    print(summary(prepare(**vars(args))))
