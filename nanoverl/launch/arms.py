"""A sweep before its launch: its folder, the overrides of each arm, and the check of all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from omegaconf import OmegaConf

from nanoverl.check.findings import describe, error, raise_errors
from nanoverl.config import Composed, compose
from nanoverl.config.environment import restoring_environment
from nanoverl.config.recipe import as_override, layers_of
from nanoverl.config.sweep import FOLDER, NAME, Arm, arms_of, axes_of
from nanoverl.config.tree import leaves
from nanoverl.errors import Finding, InputError, Mistakes
from nanoverl.launch.console import say
from nanoverl.launch.stages import Checked, Stage, check_disks
from nanoverl.runs.sweeps import is_run, read_arms


@dataclass(frozen=True)
class Sweep:
    """The overrides of its arms are complete: each is a plain run in a folder of its own."""

    recipe: str
    model: str | None
    folder: Path
    arms: list[Arm]
    sft: bool | None = None

    def composed(self, arm: Arm, *, keep_going: bool = False) -> Composed:
        return compose(self.recipe, arm.overrides, sft=self.sft, model=self.model, keep_going=keep_going)


def plan_sweep(recipe: str, overrides: Sequence[str], model: str | None, sft: bool | None = None) -> Sweep:
    axes = axes_of(recipe, overrides)
    sweep = Sweep(recipe, model, Path(), [], sft)
    # One arm tells the folder, whose earlier sweep may name the arms by more keys.
    folder, name = _place(sweep, arms_of(axes, [axis.key for axis in axes]))
    if is_run(folder):
        raise InputError(f"{folder} holds a single run. Give the sweep its own folder, with {FOLDER}=runs/NAME")
    keys = list(next(iter(read_arms(folder).values()), ()))
    arms = arms_of(axes, keys)
    if keys and set(keys) != set(arms[0].values):
        message = f"{folder} holds a sweep over {', '.join(keys)}, and this one is over {', '.join(arms[0].values)}"
        raise InputError(f"{message}. Give it its own folder, with {FOLDER}=runs/NAME")

    def placed(arm: Arm) -> Arm:
        own = as_override(NAME, f"{name}_{arm.name}"), as_override(FOLDER, folder / arm.name)
        return replace(arm, overrides=(*arm.overrides, *own))

    return replace(sweep, folder=folder, arms=list(map(placed, arms)))


def _place(sweep: Sweep, arms: Sequence[Arm]) -> tuple[Path, str]:
    """The sweep's folder and name. By default it is beside the recipe's single run, which the user may well have."""
    with restoring_environment():
        trainers = [sweep.composed(arm, keep_going=True).config.trainer for arm in (arms[0], arms[-1])]
    if len({str(each.default_local_dir) for each in trainers}) > 1:
        remedy = f"Name one for the whole sweep, with {FOLDER}=runs/NAME, and each arm gets its own in that"
        raise InputError(f"the run folder depends on a swept key. {remedy}")
    layers = [layer for layer in layers_of(sweep.recipe, arms[0].overrides) if not layer.shipped]
    is_named = any(each.key == FOLDER or each.key == NAME for layer in layers for each in layer.settings)
    folder = Path(trainers[0].default_local_dir + "_sweep" * (not is_named)).expanduser()
    return folder, trainers[0].experiment_name


def check_arms(sweep: Sweep, arms: Sequence[Arm], check: Callable[[Stage], Checked]) -> dict[str, Checked]:
    """Says once what holds for every arm, and raises the mistakes of all. Returns the outcomes, by the arms' names."""
    checked: dict[str, Checked] = {}
    having: dict[Finding, list[str]] = {}
    for arm in arms:
        try:
            checked[arm.name] = check(Stage(sweep.recipe, arm.overrides, sweep.model, 0, 0))
            found = checked[arm.name].findings
        except Mistakes as mistakes:  # with which there is no config to check further
            found = list(mistakes.findings)
        for finding in dict.fromkeys(found):
            having.setdefault(finding, []).append(arm.name)
    findings = [
        finding if len(names) == len(arms) else _of_some(finding, names, sweep.folder, checked)
        for finding, names in having.items()
        if finding.level != "detail" and (finding.level != "fact" or len(names) == len(arms))
    ]
    done = sum(each.finished for each in checked.values())
    say(f"Sweep of {len(sweep.arms)} run(s), in {sweep.folder}" + f". {done} finished earlier" * bool(done))
    say(describe(findings, details=False))
    raise_errors([*findings, *check_disks(checked.values())])
    raise_errors(_alike(checked))
    return checked


def _of_some(finding: Finding, names: Sequence[str], folder: Path, checked: dict[str, Checked]) -> Finding:
    """An arm that broke in an earlier sitting must not hold up the rest."""
    is_old = finding.level == "error" and all(name in checked and is_run(folder / name) for name in names)
    return Finding("warning" if is_old else finding.level, finding.code, f"{listed(names)}: {finding.message}")


def _alike(checked: dict[str, Checked]) -> list[Finding]:
    firsts: dict[str, str] = {}
    for name, each in checked.items():
        settings = leaves("", OmegaConf.to_container(each.plan.as_given))
        if (
            first := firsts.setdefault(repr([pair for pair in settings if pair[0] not in (FOLDER, NAME)]), name)
        ) != name:
            cause = "A later override, --model or the device replaces the swept value"
            return [error("arms-alike", f"{first} and {name} would train with the same config. {cause}")]
    return []


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
