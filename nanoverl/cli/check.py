"""Find the mistakes in a recipe, its data and its reward, with no GPU and no model weights."""

import argparse

from nanoverl.cli.recipe import add_multirun, add_recipe_arguments, composed_from, sweep_from
from nanoverl.cli.terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    add_multirun(parser)


def run(args: argparse.Namespace) -> None:
    (_check_sweep if args.multirun else _check_run)(args)
    show("No mistakes found.")


def _check_sweep(args: argparse.Namespace) -> None:
    from nanoverl.check.findings import raise_errors
    from nanoverl.launch.arms import check_arms
    from nanoverl.launch.stages import check_here

    sweep = sweep_from(args)
    checked = check_arms(sweep, sweep.arms, lambda stage: check_here(stage, sft=None, about_to_train=False))
    raise_errors([finding for each in checked.values() for finding in each.findings])


def _check_run(args: argparse.Namespace) -> None:
    from nanoverl.config.environment import prepare_process, restoring_environment

    with restoring_environment():
        from nanoverl.check import check_inputs, check_launch
        from nanoverl.check.findings import describe, raise_errors

        composed = composed_from(args, keep_going=True)
        prepare_process(composed.config)
        findings = check_launch(composed, about_to_train=False) + check_inputs(composed)[1]
    show(describe(findings, details=True))
    raise_errors(findings)
