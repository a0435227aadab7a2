"""Runs that are checked together before any starts: stages or a sweep's arms, here or as their jobs will see them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from omegaconf import DictConfig

from nanoverl.check import check_inputs, check_launch
from nanoverl.check.findings import error, of_level
from nanoverl.check.folder import nearest_existing
from nanoverl.check.keeping import disk_needed, free_disk, in_bytes
from nanoverl.check.plan import Plan
from nanoverl.config import Composed, compose
from nanoverl.config.cluster import job_nodes, pretend_allocation
from nanoverl.config.environment import prepare_process, restoring_environment
from nanoverl.config.recipe import as_override, recipe_name
from nanoverl.config.tree import is_sft, model_section
from nanoverl.errors import Finding, InputError
from nanoverl.runs.resume import plan_start

_OF_LOGIN_NODE = ("no-gpus", "too-few-gpus")
_FOR_FIRST_STAGE = ("nanoverl.model_revision", "nanoverl.start_from")


@dataclass(frozen=True)
class Stage:
    recipe: str
    overrides: tuple[str, ...]
    model: str | None
    nodes: int  # 0 until it is known
    gpus: int  # on each node


@dataclass(frozen=True)
class Checked:
    stage: Stage
    plan: Plan  # without its inputs: those of a whole sweep would not fit
    findings: list[Finding]
    finished: bool
    disk: int  # the bytes that it will add

    @property
    def name(self) -> str:
        return recipe_name(self.stage.recipe)

    @property
    def command(self) -> str:
        return "sft" if is_sft(self.plan.config) else "train"

    @property
    def arguments(self) -> list[str]:
        stage = self.stage
        return [self.command, stage.recipe, *stage.overrides, *[f"--model={stage.model}"] * bool(stage.model)]


def chain(first: Stage, later: Sequence[str]) -> list[Stage]:
    """Each starts from the model of the one before. Where the overrides name one folder, each gets its own in that."""
    stages = [first, *(replace(first, recipe=recipe) for recipe in later)]
    if len({recipe_name(stage.recipe) for stage in stages}) < len(stages):
        raise InputError("two stages have recipes of the same name. Give each a file of its own name")
    configs = [_config(stage) for stage in stages]
    folders = [Path(config.trainer.default_local_dir) for config in configs]
    if shared := len(set(folders)) < len(folders):
        folders = [folder / recipe_name(stage.recipe) for folder, stage in zip(folders, stages, strict=True)]
    for number, (stage, config) in enumerate(zip(stages, configs, strict=True)):
        more = [as_override("trainer.default_local_dir", folders[number])] * shared
        more += [f"{key}=null" for key in _FOR_FIRST_STAGE if number and config.nanoverl[key.partition(".")[2]]]
        stages[number] = replace(
            _sized(stage, config),
            overrides=(*stage.overrides, *more),
            model=str(folders[number - 1] / "model") if number else stage.model,
        )
    return stages


def _sized(stage: Stage, config: DictConfig) -> Stage:
    gpus = config.trainer.n_gpus_per_node * (config.trainer.device != "cpu")
    return replace(stage, nodes=stage.nodes or job_nodes(config), gpus=stage.gpus or gpus)


def _config(stage: Stage) -> DictConfig:
    with restoring_environment():
        os.environ.update(pretend_allocation(stage.nodes, stage.gpus))
        return compose(stage.recipe, stage.overrides, model=stage.model, keep_going=True).config


def check_chain(stages: Sequence[Stage]) -> list[Checked]:
    checked: list[Checked] = []
    for stage in stages:
        before = checked[-1] if checked else None
        checked.append(_check(stage, before.plan.config if before and not before.finished else None))
    return checked


def check_as_job(stage: Stage) -> Checked:
    return _check(_sized(stage, _config(stage)), None)


def check_here(stage: Stage, *, sft: bool | None, about_to_train: bool) -> Checked:
    with restoring_environment():
        composed = compose(stage.recipe, stage.overrides, sft=sft, model=stage.model, keep_going=True)
        return _checked(stage, composed, about_to_train)


def _check(stage: Stage, unfinished: DictConfig | None) -> Checked:
    """The model of an `unfinished` stage before is not there yet. The one that it starts from has the same shapes."""
    with restoring_environment():
        os.environ.update(pretend_allocation(stage.nodes, stage.gpus))
        stand_in = str(model_section(unfinished).path) if unfinished else None
        composed = compose(stage.recipe, stage.overrides, model=stand_in or stage.model, keep_going=True)
        if unfinished and not (model := model_section(composed.config)).custom_chat_template:
            model.custom_chat_template = model_section(unfinished).custom_chat_template  # which an export has
        return _checked(stage, composed, True, _OF_LOGIN_NODE)


def _checked(stage: Stage, composed: Composed, about_to_train: bool, ignored: Sequence[str] = ()) -> Checked:
    prepare_process(composed.config)
    findings = [each for each in check_launch(composed, about_to_train=about_to_train) if each.code not in ignored]
    plan, of_inputs = check_inputs(composed)
    findings += of_inputs
    is_sound = not of_level("error", findings)
    finished = is_sound and plan_start(plan.config, plan.identity, plan.steps, read_all=False).finished
    disk = disk_needed(plan) if is_sound and not finished else 0
    return Checked(stage, plan.without_inputs(), findings, finished, disk)


def check_disks(checked: Iterable[Checked]) -> list[Finding]:
    """Each run may fit, and not all of them."""
    by_disk: dict[int, list[Checked]] = {}
    for each in (each for each in checked if each.disk):
        by_disk.setdefault(nearest_existing(each.plan.run).stat().st_dev, []).append(each)
    found = []
    for some in by_disk.values():
        needed, run = sum(each.disk for each in some), some[0].plan.run
        if len(some) > 1 and needed > (free := free_disk(run)):
            message = f"together the runs will take {in_bytes(needed)}, and {run.parent} has {in_bytes(free)} free"
            remedy = "Keep fewer checkpoints or models, or put trainer.default_local_dir on a larger disk"
            found.append(error("disk-too-small", f"{message}. {remedy}"))
    return found
