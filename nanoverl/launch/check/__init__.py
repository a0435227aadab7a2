"""The pre-flight check: every mistake that can be found with no GPU, no Ray and no model weights, all at once."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from nanoverl.config import Composed
from nanoverl.config.sft import is_sft, model_section
from nanoverl.errors import InputError
from nanoverl.launch.check.data import check_data, check_prompts, digest_of, load_data
from nanoverl.launch.check.folder import check_disk, check_folder
from nanoverl.launch.check.machine import check_machine
from nanoverl.launch.check.options import (
    check_checkpoint_options,
    check_options,
    check_ranges,
    check_reference_refresh,
    describe_shortcuts,
)
from nanoverl.launch.check.report import Report
from nanoverl.launch.check.reward import check_reward
from nanoverl.launch.check.sft import check_conversations, check_sft_options
from nanoverl.launch.check.sizes import check_context, check_sizes, check_steps
from nanoverl.launch.console import silenced
from nanoverl.launch.environment import prepare_process
from nanoverl.launch.inputs import data_entries, is_remote, locate_data, locate_model
from nanoverl.runs.push import check_repository


def check(composed: Composed, *, before_training: Callable[[DictConfig], None] | None = None) -> Report:
    """A launcher passes `before_training`, which is called before the slow checks, once this machine is known to do.

    Without it, a lack of GPUs is only a warning: a login node has none.
    """
    report = Report(copy.deepcopy(composed.config), notices=list(composed.notices))
    config = report.config
    check_ranges(report)
    if report.errors:  # the arithmetic below would be nonsense
        return report
    prepare_process(config)
    check_machine(report, about_to_train=before_training is not None)
    if before_training:
        if report.errors:  # no downloads for a run that can't start here
            return report
        before_training(config)
    config.trainer.default_local_dir = str(Path(config.trainer.default_local_dir).expanduser().absolute())
    splits = ["train"] if is_sft(config) and not config.data.val_files else ["train", "val"]
    located = [split for split in splits if _locate_split(report, split)]
    check_checkpoint_options(report)
    if config.nanoverl.on_save.push is not None:
        with report.collecting():
            check_repository(str(config.nanoverl.on_save.push))
    with silenced():  # verl and its libraries talk a lot as they load
        (_check_sft if is_sft(config) else _check_rl)(report, composed.config, _load_model(report), located)
    return report


def _check_rl(report: Report, as_given: DictConfig, model: Any, located: list[str]) -> None:
    from nanoverl.plugin.preflight import prompt_builder, uses_critic, verl_objections

    config = report.config
    if model is None:
        config.critic.enable = False  # validating it would only fail on the model again
    check_options(report)
    check_reference_refresh(report)
    describe_shortcuts(report)
    check_sizes(report, uses_critic(config))
    report.errors += verl_objections(config)
    data = {split: rows for split in located if (rows := load_data(report, split)) is not None}
    digest = digest_of(data["train"]) if "train" in data else None
    check_data(report, data, data_entries(as_given, "train") if "train" in data else [])
    render = None
    if model is not None:
        check_context(report, model.hf_config)
        with report.collecting():
            render, data = check_prompts(report, data, model.tokenizer, lambda: prompt_builder(config, model))
    if "train" in data:
        check_steps(report, len(data["train"]))
    with report.collecting():
        check_folder(report, as_given, digest)
    if model is not None:
        check_disk(report, model.hf_config, uses_critic(config))
    with report.collecting():
        check_reward(report, data, model.tokenizer if model else None, render)


def _check_sft(report: Report, as_given: DictConfig, model: Any, located: list[str]) -> None:
    from nanoverl.plugin.preflight import verl_objections

    check_sft_options(report)
    report.errors += verl_objections(report.config)
    digest = None
    if model is not None:
        with report.collecting():
            digest = check_conversations(report, model, located)
        check_disk(report, model.hf_config, with_critic=False)
    with report.collecting():
        check_folder(report, as_given, digest)


def _locate_split(report: Report, split: str) -> bool:
    config, errors_before, files = report.config, len(report.errors), []
    with report.collecting():
        for entry in data_entries(config, split):
            with report.collecting():
                files.append(locate_data(config, entry, split))
    if len(report.errors) > errors_before:
        return False
    config.data[f"{split}_files"] = files
    return True


def _load_model(report: Report) -> Any:
    """verl's model config, with its tokenizer. None if it is not to be had."""
    from nanoverl.plugin.preflight import load_model_config

    model = model_section(report.config)
    name = str(model.path)
    with report.collecting():
        option = "model.path" if is_sft(report.config) else "actor_rollout_ref.model.path"
        model.path = locate_model(name, report.config.nanoverl.model_revision, weights=False, option=option)
        if is_remote(name):
            report.warnings.append(f"{name} is remote, so nothing that depends on the model was checked")
            return None
        try:
            return load_model_config(report.config)
        except ValueError as error:
            raise InputError(f"the model {name} can't be loaded: {error}") from None
    return None
