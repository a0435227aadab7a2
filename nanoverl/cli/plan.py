"""Estimate whether a recipe fits its GPUs, and its GPU-hours. It needs the model's config.json alone."""

import argparse
import json
import logging
from pathlib import Path

from nanoverl.cli.recipe import add_recipe_arguments, composed_from
from nanoverl.cli.terminal import show
from nanoverl.errors import InputError

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument(
        "--gpu", metavar="NAME", help="A100-80GB, H100, RTX4090, ... (default: this machine's, or H100)"
    )
    parser.add_argument("--evaluation", metavar="DIR", type=Path, help="take the responses' lengths from this one")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="json is for a program")
    parser.add_argument("--json", action="store_const", dest="format", const="json", help="the same as --format json")


def run(args: argparse.Namespace) -> None:
    from nanoverl.check.cost import refused_sizes
    from nanoverl.config.environment import restoring_environment
    from nanoverl.config.tree import model_section
    from nanoverl.planning import estimate
    from nanoverl.planning.cards import USUAL, card_named, local_card
    from nanoverl.planning.extent import extent_of
    from nanoverl.planning.shape import load_config, shape_of
    from nanoverl.planning.words import as_json, as_text
    from nanoverl.planning.workload import uses_fsdp, workload_of

    card = card_named(args.gpu) if args.gpu else None
    args.overrides = [*args.overrides, "trainer.device=cuda"]  # a recipe's CPU form has other sizes
    with restoring_environment():
        config = composed_from(args).config
        extent = extent_of(config)
        if not (shape := shape_of(hf_config := load_config(config))):
            raise InputError(f"transformers can't build {model_section(config).path}, so its size is unknown")
        work = workload_of(config, shape, args.evaluation and args.evaluation.expanduser())
        plan = estimate(work, card or local_card() or USUAL, extent)
        for mistake in refused_sizes(config, hf_config):
            log.warning(f"`check` would refuse this run: {mistake.message} [{mistake.code}]")
    if not uses_fsdp(config):
        log.warning("the estimate is for FSDP. Another engine divides the model in ways of its own")
    show(json.dumps(as_json(plan)) if args.format == "json" else as_text(plan))
