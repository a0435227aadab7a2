"""Check a recipe, then train with it."""

import argparse
import sys

from nanoverl.cli.recipe import add_multirun, add_recipe_arguments, composed_from, sweep_from
from nanoverl.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    add_flags(parser)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_multirun(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="also show what goes to train.log")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print the final config and exit")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, fill in ${...} references")


def run(args: argparse.Namespace, *, sft: bool = False) -> None:
    from omegaconf import OmegaConf

    from nanoverl.config.cluster import slurm_allocation
    from nanoverl.launch.container import container_of, move_into

    if slurm_allocation() and not args.cfg:
        flags = (
            [f"--model={args.model}"] * bool(args.model) + ["--verbose"] * args.verbose + ["--multirun"] * args.multirun
        )
        again = ["sft" if sft else "train", args.recipe, *args.overrides, *flags]
        move_into(container_of(args.recipe, args.overrides), again)

    from nanoverl.config.environment import restoring_environment

    with restoring_environment() as users_environment:  # the check sets variables, as do libraries that load
        if args.multirun:
            if args.cfg:
                raise InputError("--cfg prints one config. Leave out --multirun, and give each key one value")
            from nanoverl.launch.sweep import train_sweep

            return train_sweep(sweep_from(args, sft), verbose=args.verbose)
        composed = composed_from(args, sft)
        if args.cfg:
            for notice in composed.notices:
                print(f"note: {notice}", file=sys.stderr)
            print(OmegaConf.to_yaml(composed.config, resolve=args.resolve), end="")
            return

        from nanoverl.check import cleared
        from nanoverl.launch.console import say
        from nanoverl.launch.signals import catching_signals
        from nanoverl.launch.train import train

        with catching_signals() as signals, cleared(composed, say, args.verbose) as (plan, driver):
            train(plan, driver, signals, users_environment, verbose=args.verbose)
