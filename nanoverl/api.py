"""The commands as functions, for scripts and notebooks.

Each runs its command in a process of its own. Ray, torch and verl set variables, signal handlers and threads that can't
be taken back, so that is what leaves the caller as it was, and lets it call again.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nanoverl.errors import InputError, RunError, did_you_mean, flag
from nanoverl.formats import json_line, write_json_lines

if TYPE_CHECKING:
    import pandas

StrPath = str | os.PathLike
# A run would otherwise keep its GPUs after a notebook's kernel has been restarted.
_COMMAND = "from nanoverl import cli, guardian; guardian.stop_with_caller(); raise SystemExit(cli.main())"
_ERROR_LINES = 200


@dataclass(frozen=True)
class Run:
    """It stands for its folder wherever a path is wanted, as in `evaluate(data, model=run, out=...)`."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def metrics(self) -> "pandas.DataFrame":
        """A row for each step."""
        import pandas

        from nanoverl.runs.metrics import read_metrics

        return pandas.DataFrame(read_metrics(self.folder))

    def __fspath__(self) -> str:
        return str(self.folder)


def prepare(source: Any, out: StrPath, **flags: Any) -> Path:
    """`nanoverl prepare`. `source` may also be a DataFrame, a Dataset or a list of dicts. Returns the folder."""
    with tempfile.TemporaryDirectory(prefix="nanoverl-") as scratch:
        _run("prepare", *_words("prepare", flags | {"out": out}, Path(scratch)), "--", _source(source, Path(scratch)))
    return Path(out).expanduser().absolute()


def train(recipe: StrPath, overrides: Mapping[str, Any] | Sequence[str] = (), *, verbose: bool = False) -> Run:
    """`nanoverl train`. In a mapping of overrides, a verifier, a tool or a term's `fn` may be a function."""
    from nanoverl.config import compose
    from nanoverl.config.environment import restoring_environment
    from nanoverl.config.recipe import as_override
    from nanoverl.config.tree import leaves

    def as_words(name: Callable[[Callable], str]) -> list[str]:
        if not isinstance(overrides, Mapping):
            return [overrides] if isinstance(overrides, str) else list(overrides)
        settings = (each for key, value in overrides.items() for each in leaves(key, value))
        return [as_override(key, _named(value, name)) for key, value in settings]

    with restoring_environment():
        config = compose(os.fspath(recipe), as_words(lambda _: "a:function"), sft=False).config
    folder = Path(config.trainer.default_local_dir).expanduser().absolute()
    words = as_words(lambda function: _stored(function, folder / "functions"))
    _run("train", *["--verbose"] * verbose, "--", os.fspath(recipe), *words)
    return Run(folder)


def evaluate(data: Any, *, out: StrPath, **flags: Any) -> dict[str, Any]:
    """`nanoverl eval`, with `url=` or `model=`. Returns the content of `summary.json`, or with `step=` one by step."""
    from nanoverl.evaluation.folder import SUMMARY, step_folders

    are_several = isinstance(data, list | tuple) and data and not isinstance(data[0], Mapping)
    if isinstance(steps := flags.get("step"), Iterable) and not isinstance(steps, str):
        flags["step"] = ",".join(map(str, steps))
    with tempfile.TemporaryDirectory(prefix="nanoverl-") as scratch:
        sources = [_source(each, Path(scratch)) for each in (data if are_several else [data])]
        _run("eval", *_words("eval", flags | {"out": out}, Path(scratch)), "--", *sources)
    folder = Path(out).expanduser()
    if steps is None:
        return json.loads((folder / SUMMARY).read_text())
    summaries = {step: each / SUMMARY for step, each in step_folders(folder).items()}
    return {f"step_{step}": json.loads(path.read_text()) for step, path in summaries.items() if path.is_file()}


def _source(source: Any, scratch: Path) -> str:
    """Rows in memory become a file, whose name is that of the data set."""
    if isinstance(source, str):
        return source
    if isinstance(source, os.PathLike):  # so that a folder called `math` is not taken for the preset
        return str(Path(source).expanduser().absolute())
    if hasattr(source, "notna"):
        source = source.astype(object).where(source.notna(), None).to_dict("records")
    rows = [] if isinstance(source, Mapping) or not isinstance(source, Iterable) else list(source)
    if not rows or not all(isinstance(row, Mapping) for row in rows):
        given = type(source).__name__
        raise InputError(f"give a path, a name, a DataFrame, one split's Dataset or a list of dicts, not this {given}")
    earlier = len(list(scratch.glob("*.jsonl")))
    write_json_lines(file := scratch / f"data{earlier + 1 if earlier else ''}.jsonl", rows)
    return str(file)


def _words(command: str, flags: Mapping[str, Any], scratch: Path) -> list[str]:
    from nanoverl.cli import command_parser

    known = {name: action for action in command_parser(command)._actions for name in action.option_strings}
    words: list[str] = []
    for key, value in flags.items():
        if (name := flag(key)) not in known:
            names = [each[2:].replace("-", "_") for each in known]
            raise InputError(f"there is no option {key}.{did_you_mean(key, names)}")
        value = _named(value, lambda function: _stored(function, scratch))
        if value is None or value is False:
            words += [each for each in [f"--no-{name[2:]}"] if value is False and each in known]
        elif value is True:
            words.append(name)
        elif isinstance(value, list | tuple):
            is_pair = name in known and known[name].nargs == 2
            words += [name, *map(str, value)] if is_pair else [f"{name}={_text(each)}" for each in value]
        else:
            words.append(f"{name}={_text(value)}")
    return words


def _named(value: Any, name: Callable[[Callable], str]) -> Any:
    """With a name in the place of each function."""
    if isinstance(value, Mapping):
        return {key: _named(each, name) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_named(each, name) for each in value]
    return name(value) if callable(value) else value


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return json_line(value).strip()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _stored(function: Callable, folder: Path) -> str:
    from nanoverl.rewards.pickled import store_function

    return store_function(function, folder)


def _run(*words: str) -> None:
    """Its output goes through `sys.stdout`, which is all that a notebook shows."""
    command, last = [sys.executable, "-P", "-u", "-c", _COMMAND, *words], deque[str](maxlen=_ERROR_LINES)
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, errors="replace", process_group=0, **streams) as process:
        interrupted = False
        while True:
            try:
                for line in process.stdout or ():
                    last.append(line)
                    print(line, end="", flush=True)
                break
            except KeyboardInterrupt:  # a run finishes its step and saves, unless it is asked again
                interrupted = True
                process.send_signal(signal.SIGINT)
    if interrupted:
        raise KeyboardInterrupt
    if process.returncode:
        said = re.search(r"^(?:nanoverl \w+: )?error: (.*)", "".join(last), re.MULTILINE | re.DOTALL)
        cause = (
            said[1]
            if said
            else f"nanoverl {words[0]} ended with exit code {process.returncode}: {''.join(last)[-500:]}"
        )
        raise (InputError if process.returncode == 2 else RunError)(cause.strip())
