"""Check a recipe, then fine-tune on conversations with it."""

import argparse

from nanoverl.cli import train

add_arguments = train.add_arguments


def run(args: argparse.Namespace) -> None:
    train.run(args, sft=True)
