"""Find the mistakes in a recipe, its data and its reward, with no GPU and no model weights."""

import argparse

from nanoverl.cli.recipe import add_recipe_arguments, composed_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from nanoverl.launch.check import check_inputs, check_launch

    result = check_launch(composed_from(args), about_to_train=False)
    check_inputs(result)
    print(result.text(details=True), flush=True)
    result.raise_errors()
    print("No mistakes found.")
