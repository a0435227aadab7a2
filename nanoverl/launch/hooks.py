"""`nanoverl.on_save`: push each checkpoint and run the user's command on it, beside the run and harmless to it."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Generator, Iterator
from pathlib import Path

from omegaconf import DictConfig

from nanoverl.guardian import guarded
from nanoverl.launch.console import say
from nanoverl.runs.checkpoints import checkpoint_path, checkpoint_steps, damage
from nanoverl.runs.folder import exported_model

_DONE = "on_save.done"  # in the checkpoint, so that a resumed run catches up with what a stopped one left
_SCRATCH = ".model.pushed"


class Hooks:
    """One checkpoint at a time. `advance` never waits."""

    def __init__(self, run: Path, options: DictConfig, environment: dict[str, str]):
        self.run, self.options, self.environment = run, options, environment
        self.tried: set[int] = set()
        self.work: Generator[None, None, None] | None = None

    def advance(self) -> bool:
        """Returns whether there is work left."""
        if self.work is None and (self.options.push or self.options.command):
            self.work = next((self._handle(step) for step in self._waiting()), None)
        if self.work is None:
            return False
        try:
            next(self.work)
        except StopIteration:
            self.work = None
        return True

    def close(self) -> None:
        if self.work:
            self.work.close()

    def _waiting(self) -> Iterator[int]:
        for step in sorted(set(checkpoint_steps(self.run)) - self.tried):
            with contextlib.suppress(OSError):  # the trainer may be pruning it
                if not (checkpoint_path(self.run, step) / _DONE).exists() and not damage(self.run, step, part="actor/"):
                    yield step

    def _handle(self, step: int) -> Generator[None, None, None]:
        self.tried.add(step)
        push, command = self.options.push, self.options.command
        # A command may hand the model to a later job, so its export is kept. One that is only pushed is not.
        model = exported_model(self.run, step) if command else self.run / _SCRATCH
        export = [sys.executable, "-m", "nanoverl", "export", str(self.run), f"--step={step}", f"--out={model}"]
        variables = {"NANOVERL_RUN": str(self.run), "NANOVERL_STEP": str(step), "NANOVERL_MODEL": str(model)}
        try:
            pushing = [f"--push={push}", "--branch-per-step"] if push else []
            done = yield from self._call("push" if push else "export", step, export + pushing, variables)
            if command and model.is_dir():
                done &= yield from self._call("command", step, ["sh", "-c", str(command)], variables)
            if done and checkpoint_path(self.run, step).is_dir():
                (checkpoint_path(self.run, step) / _DONE).touch()
        except OSError as error:
            say(f"warning: nanoverl.on_save failed for step {step}: {error}")
        finally:
            shutil.rmtree(self.run / _SCRATCH, ignore_errors=True)

    def _call(self, name: str, step: int, command: list[str], variables: dict[str, str]) -> Generator[None, None, bool]:
        log, deadline = self.run / "on_save.log", time.monotonic() + self.options.deadline
        with log.open("a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            with guarded(command, env=self.environment | variables, **streams) as process:
                while (code := process.poll()) is None and time.monotonic() < deadline:
                    yield
        if code != 0:
            outcome = "passed nanoverl.on_save.deadline" if code is None else f"failed with exit code {code}"
            say(f"warning: the {name} for step {step} {outcome}. See {log}")
        return code == 0
