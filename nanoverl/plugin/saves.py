"""Checkpoints that survive a kill, and stopping on request, under either of verl's trainers."""

import contextlib
import functools
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from omegaconf import DictConfig

from nanoverl.config.tree import overridden
from nanoverl.errors import RunError, root_cause
from nanoverl.plugin.ledger import Ledger
from nanoverl.runs import checkpoints
from nanoverl.runs.folder import stop_requested
from nanoverl.runs.keeping import Keeping
from nanoverl.runs.problems import copy_problems

_GIB = 1 << 30
_NO_ROOM_BYTES = 1 << 20
# A quota does not show in the free bytes, and torch reports it as a failed write, without the error's name.
_SIGNS_OF_NO_ROOM = ("No space left", "quota", "write failed", "unexpected pos", "iostream error")
_NO_PRUNING = {"max_actor_ckpt_to_keep": None, "max_critic_ckpt_to_keep": None}


class Stopped(Exception):
    """Leaves verl's loop, which has no other way out. The last step is saved and logged."""


@dataclass
class Saves:
    """The steps are 0 until this start has taken or saved one."""

    config: DictConfig
    updated_step: int = 0
    saved_step: int = 0
    stopping: bool = False
    owes_validation: bool = False  # of the step at which it stops
    spare_step: int = 0  # the last that was saved for `nanoverl.keep_models` alone

    @property
    def run(self) -> Path:
        return Path(self.config.trainer.default_local_dir)

    @functools.cached_property
    def planned(self) -> tuple[int, Keeping]:
        """The interval of saves, and what else is kept, from before `after_update` has changed the config."""
        return self.config.trainer.save_freq, Keeping(self.config, self.config.trainer.test_freq)

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.config)

    @property
    def unsaved(self) -> bool:
        return self.saved_step != self.updated_step

    def stop_is_due(self) -> bool:
        """Never before the first step: a job that is always warned during its start-up would requeue for ever."""
        return bool(self.updated_step) and (self.stopping or stop_requested(self.run))

    def after_update(self, step: int) -> None:
        """Have verl save at its own save point, for weights that may be kept, and on a request to stop.

        The resumed run makes up for the validation.
        """
        self.updated_step, trainer, (save_freq, keeping) = step, self.config.trainer, self.planned
        if step < trainer.total_training_steps and stop_requested(self.run):
            self.stopping, self.owes_validation = True, keeping.is_validated(step)
            trainer.update(save_freq=1, test_freq=-1)
        elif not self.stopping:
            spare = step % save_freq and step < trainer.total_training_steps and keeping.wants(step)
            self.spare_step, trainer.save_freq = (step, 1) if spare else (0, save_freq)

    @contextlib.contextmanager
    def saving(self, step: int, metrics: dict[str, Any]) -> Iterator[None]:
        """Around verl's save, which would prune before the new checkpoint is whole."""
        checkpoints.begin_checkpoint(self.run, step, metrics, spare=step == self.spare_step)
        self.saved_step = step
        with explaining_failure(self.run, step), overridden(self.config.trainer, **_NO_PRUNING):
            self.ledger.write(checkpoint := checkpoints.checkpoint_path(self.run, step))
            yield
            checkpoints.seal_checkpoint(self.run, step)
            copy_problems(checkpoint, self.run)
        self.planned[1].prune()


@contextlib.contextmanager
def loading(config: DictConfig, loader: Any) -> Iterator[None]:
    """Around verl's load. The saved place in the data brings its order along, and is no place in other data."""
    anew = config.nanoverl.get("new_data_order")
    with patch.object(loader, "load_state_dict") if anew else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def explaining_failure(run: Path, step: int) -> Iterator[None]:
    """Around a save. What it had written is removed, which also makes room to record the failure."""
    try:
        yield
    except Exception as error:
        cause, free = root_cause(error), shutil.disk_usage(run).free
        with contextlib.suppress(OSError):  # another rank may be at it too
            if checkpoints.damage(run, step) == checkpoints.UNFINISHED:
                checkpoints.remove_folder(checkpoints.checkpoint_path(run, step))
        if free < _NO_ROOM_BYTES or any(sign in cause for sign in _SIGNS_OF_NO_ROOM):
            cause = f"the disk or the quota of {run} is full ({free / _GIB:.1f} GiB free). Make room"
        else:
            cause += ". Mend that"
        raise RunError(f"step {step} could not be saved: {cause}, and the same command resumes") from error
