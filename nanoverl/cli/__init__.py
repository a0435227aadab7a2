"""The `nanoverl` command. Each subcommand is a module that parses arguments and prints, and imports its work late."""

import argparse
import importlib
import io
import logging
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

from tqdm import tqdm

from nanoverl.errors import InputError, Interrupted, RunError

COMMANDS = ("prepare", "check", "train", "score", "eval", "compare", "report", "export", "distill", "sft")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="nanoverl", description="Train reasoning models with GRPO on verl.")
    parser.add_argument("--version", action="version", version=version("nanoverl"))
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    commands = {name: importlib.import_module(f"nanoverl.cli.{name}") for name in COMMANDS}
    for name, module in commands.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))

    argv = list(sys.argv[1:] if argv is None else argv)
    if not argv or argv[0] not in commands:
        parser.parse_args(argv)  # prints the help, the version or the mistake, and exits
    # Parsed apart, because only then may flags stand between key=value overrides.
    args = subparsers.choices[argv[0]].parse_intermixed_args(argv[1:])
    return exit_code(lambda: commands[argv[0]].run(args))


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(f"{'warning' if record.levelno > logging.INFO else 'note'}: {record.getMessage()}", sys.stderr)


def exit_code(command: Callable[[], int | None]) -> int:
    """Run a command, and turn its expected failures into one message and the documented exit code."""
    logging.basicConfig(handlers=[_AboveProgressBar()])
    logging.getLogger("nanoverl").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a problem may hold signs that the terminal lacks
    try:
        return command() or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except (RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Interrupted as error:
        print(error, file=sys.stderr)
        return 128 + error.signal
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
