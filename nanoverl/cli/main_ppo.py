"""`nanoverl train`, with the recipe given in Hydra's flags as for verl's own main_ppo."""

import argparse
from pathlib import Path

from nanoverl.cli import exit_code, train
from nanoverl.cli.recipe import add_overrides


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-cn", "--config-name", dest="recipe", default="ppo_trainer", help="a shipped recipe or a file")
    parser.add_argument("-cp", "-cd", "--config-path", "--config-dir", type=Path, help="the folder of that file")
    add_overrides(parser)
    train.add_flags(parser)
    args = parser.parse_intermixed_args()
    if args.config_path:
        args.recipe = str(args.config_path.absolute() / args.recipe)
    return exit_code(lambda: train.run(args))
