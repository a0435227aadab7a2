"""Checks on the run folder: whose checkpoints it holds, and whether more will fit."""

import math
import os
import shutil
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from nanoverl.errors import InputError
from nanoverl.launch.check.report import Report
from nanoverl.launch.inputs import data_entries
from nanoverl.runs.folder import read_run, saved_step

_GIB = 1 << 30


def run_identity(config: DictConfig) -> dict[str, Any]:
    """What a resumed run must share with the run that wrote the checkpoints."""

    def plain(name: str) -> str:
        return str(path.resolve()) if (path := Path(name).expanduser()).exists() else name

    files = [plain(entry) for entry in data_entries(config, "train")]
    return {"model": plain(str(config.actor_rollout_ref.model.path)), "data": files}


def first_step(config: DictConfig) -> int:
    """The step of the checkpoint from which the run will go on, or 0."""
    trainer = config.trainer
    if trainer.resume_mode == "resume_path":
        path = str(trainer.resume_from_path)
        step = path.rpartition("global_step_")[2]
        if not (step.isdigit() and Path(path).is_dir()):
            raise InputError(f"trainer.resume_from_path={path} must be a global_step_N folder, with no final slash")
        return int(step)
    if trainer.resume_mode not in ("auto", "disable"):
        raise InputError(f"trainer.resume_mode is auto, disable or resume_path, not {trainer.resume_mode}")
    if trainer.resume_from_path:
        raise InputError("trainer.resume_from_path has no effect without trainer.resume_mode=resume_path")
    return saved_step(Path(trainer.default_local_dir)) if trainer.resume_mode == "auto" else 0


def check_folder(report: Report, as_given: DictConfig) -> None:
    run = Path(report.config.trainer.default_local_dir)
    if not (_nearest_existing(run).is_dir() and os.access(_nearest_existing(run), os.W_OK)):
        raise InputError(f"can't write to the run folder {run}. Choose another trainer.default_local_dir")
    start, resumes = first_step(report.config), report.config.trainer.resume_mode == "auto"
    if resumes and not start and (checkpoint := next(run.glob("global_step_*"), None)):
        raise InputError(
            f"{run} holds {checkpoint.name}, but its latest_checkpointed_iteration.txt names no checkpoint. Write "
            "the last whole one's step into that file, or remove them to start again"
        )
    if resumes and start:
        before, now = read_run(run).get("trains", {}), run_identity(as_given)
        for name in before:
            if before[name] != now[name]:
                raise InputError(
                    f"{run} holds checkpoints of a run with other {name} ({before[name]}). "
                    "Give this run its own folder, with trainer.default_local_dir=runs/NAME"
                )


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


def check_disk(report: Report, hf_config: Any, with_critic: bool) -> None:
    config, trainer = report.config, report.config.trainer
    parameters = _count_parameters(hf_config)
    if not parameters or not report.schedule or trainer.val_only:
        return
    model, actor = config.actor_rollout_ref.model, config.actor_rollout_ref.actor
    contents = set(actor.checkpoint.save_contents)
    # fp32 weights, and Adam's two moments for all of them unless only an adapter trains.
    sizes = {"model": 4, "hf_model": 4, "optimizer": 0 if model.lora_rank else 8}
    each = parameters * sum(size for part, size in sizes.items() if part in contents)
    saves = math.ceil(report.schedule.steps / report.schedule.save_freq)

    def at_once(keep: int | None) -> int:
        return min(saves, keep + 1) if keep else saves  # a new one is written before an old one goes

    needed = each * at_once(trainer.max_actor_ckpt_to_keep) + 2 * parameters
    needed += 12 * parameters * at_once(trainer.max_critic_ckpt_to_keep) * with_critic
    run = Path(trainer.default_local_dir)
    free = shutil.disk_usage(_nearest_existing(run)).free
    report.details.append(
        f"Disk: checkpoints and the model take up to {needed / _GIB:.1f} GiB of {free / _GIB:.0f} free"
    )
    if needed > free + sum(file.stat().st_size for file in run.glob("global_step_*/*/*.pt")):
        report.errors.append(
            f"checkpoints will take {needed / _GIB:.0f} GiB of disk, and {run} has {free / _GIB:.0f} GiB free. "
            "Lower trainer.max_actor_ckpt_to_keep, or put trainer.default_local_dir on a larger disk"
        )


def _count_parameters(hf_config: Any) -> int | None:
    import torch
    from transformers import AutoModelForCausalLM

    try:
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(hf_config, attn_implementation="eager", trust_remote_code=False)
    except (ValueError, ImportError):  # an architecture that only verl or the model's own code can build
        return None
    return model.num_parameters()
