"""Sample a teacher, and write the traces that pass as `messages` rows. The same command continues where it stopped."""

import argparse

from nanoverl.cli.eval import DATA_HELP, SERVED_MODEL_HELP, URL_HELP, add_sampling_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=DATA_HELP)
    parser.add_argument("--out", required=True, metavar="FILE", help="for the traces; FILE.work/ holds every sample")

    add = parser.add_argument_group("the teacher and its traces").add_argument
    add("--url", required=True, help=URL_HELP)
    add("--served-model", metavar="NAME", help=SERVED_MODEL_HELP)
    add("--keep", type=int, metavar="N", help="stop sampling a problem once N traces pass (default: keep all)")
    add("--turns", type=int, metavar="N", help="tries at a program, each told of the last one's failure (default: 1)")
    add_sampling_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from nanoverl.evaluation.distill import distill
    from nanoverl.evaluation.settings import DistillSettings

    settings = DistillSettings.from_options(**vars(args))
    outcome = distill(settings)
    print(f"{outcome.kept}\n\nThe traces are in {settings.out}, and every sample is in {outcome.folder}", flush=True)
    outcome.raise_if_incomplete()
