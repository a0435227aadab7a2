"""The data sets become `nanoverl.mixture`, which is prepared on first use."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from nanoverl.convert.conversion import Conversion, Count, Positive, Share, Text, Texts, Whole
from nanoverl.data.presets import MIXTURE, MIXTURE_KEY
from nanoverl.errors import InputError

_ONE_SET = ("dataset_name", "dataset_config", "dataset_train_split")
_FILE_LOADERS = ("json", "csv", "parquet")
_UNLIMITED_PROMPT = 2048


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")

    split: Text = "train"
    columns: list[Text] | None = None  # they only narrow the rows, so that the sets concatenate


class _OpenR1Part(_Part):
    id: Text
    config: Text | None = None
    weight: Share | None = None  # the share that is kept of this set, and not its share of the mixture


class _OpenR1Mixture(BaseModel):
    model_config = ConfigDict(extra="forbid")

    datasets: list[_OpenR1Part] = Field(min_length=1)
    seed: Whole = Field(0, ge=0)
    test_split_size: Positive | None = None


class _TrlPart(_Part):
    path: Text
    name: Text | None = None
    data_dir: Text | None = None
    data_files: Texts | dict[str, Texts] | None = None
    fraction: Positive | None = None


def carry_data(config: Conversion) -> None:
    if config.given.get("dataset_mixture"):
        _carry_open_r1_mixture(config)
    elif config.given.get("datasets"):
        _carry_trl_mixture(config)
    else:
        _carry_one_set(config)
    config.leave("the mixture takes its place", *(key for key in _ONE_SET if key not in config.read))
    config.put("data.train_files", MIXTURE)
    (_carry_conversations if config.sft else _carry_prompts)(config)


def _carry_one_set(config: Conversion) -> None:
    if not (name := config.value("dataset_name", Text)):
        raise InputError(f"{config.name} names no data. Add dataset_name=NAME to this command")
    source = _source(
        config, name, config.value("dataset_config", Text), config.value("dataset_train_split", Text, "train")
    )
    config.put(f"{MIXTURE_KEY}.sources", [source], *_ONE_SET)
    config.leave("open-r1 never read it. Its key is dataset_config", "dataset_configs")


def _carry_open_r1_mixture(config: Conversion) -> None:
    mixture = config.value("dataset_mixture", _OpenR1Mixture)
    sources = [
        _source(config, each.id, each.config, each.split) | ({"fraction": each.weight} if each.weight else {})
        for each in mixture.datasets
    ]
    config.put(MIXTURE_KEY, {"sources": sources, "seed": mixture.seed}, "dataset_mixture")
    _tell_of_columns(config, "dataset_mixture", mixture.datasets)
    _hold_out(config, "dataset_mixture", mixture.test_split_size)


def _carry_trl_mixture(config: Conversion) -> None:
    sources: list[dict[str, Any]] = []
    for each in (parts := config.value("datasets", list[_TrlPart])):
        files = (
            each.data_files.get(each.split.partition("[")[0]) if isinstance(each.data_files, dict) else each.data_files
        )
        if each.path in _FILE_LOADERS and (files or each.data_dir):
            sources += [{"source": name} | _slice(config, each.split) for name in files or [each.data_dir]]
            continue
        sources.append(_source(config, each.path, each.name, each.split))
        if files or each.data_dir:
            config.differ(
                "datasets", f"all of {each.path} is read, as there is no data_files or data_dir for a hub set"
            )
    config.put(f"{MIXTURE_KEY}.sources", sources, "datasets")
    if any(each.fraction for each in parts):
        remedy = "Give each source a `fraction`, which here is the share that is kept of it"
        config.differ("datasets", f"the sets are taken whole, as their shares depend on their sizes. {remedy}")
    _tell_of_columns(config, "datasets", parts)
    _hold_out(config, "test_split_size", config.value("test_split_size", Positive))


def _tell_of_columns(config: Conversion, key: str, parts: Sequence[_Part]) -> None:
    if any(each.columns for each in parts):
        config.differ(key, "`columns` is left out, so the problem and the gold are looked for among all columns")


def _source(config: Conversion, name: str, subset: str | None, split: str) -> dict[str, Any]:
    chosen = {"config": subset, "split": None if (whole := split.partition("[")[0]) == "train" else whole}
    return {"source": name} | {key: value for key, value in chosen.items() if value} | _slice(config, split)


def _slice(config: Conversion, split: str) -> dict[str, Any]:
    if not (found := re.fullmatch(r"[^\[+]+(?:\[0?:([1-9]\d{0,9})(%?)\])?", split)):
        raise InputError(f"{config.name}: the split {split} can't be carried over. NAME[:N] and NAME[:N%] can")
    if found[2]:
        config.differ("split", f"for {split}, that share is drawn at random, and not from the start")
        return {"fraction": min(int(found[1]) / 100, 1.0)}
    return {"limit": int(found[1])} if found[1] else {}


def _hold_out(config: Conversion, key: str, size: float | None) -> None:
    if size and size >= 1:
        config.differ(key, f"5% of the rows are held out in place of {size:.0f}, as {MIXTURE_KEY}.held_out is a share")
    config.put(f"{MIXTURE_KEY}.held_out", 0.05 if size and size >= 1 else size, key)


def _carry_prompts(config: Conversion) -> None:
    if not config.carry("dataset_prompt_column", f"{MIXTURE_KEY}.question_key", Text):
        config.put(f"{MIXTURE_KEY}.preferred_key", "prompt")  # TRL's column. open-r1's first recipes read `problem`
    config.put("nanoverl.presets.instruction", "")  # TRL adds nothing to a problem
    config.carry("system_prompt", "nanoverl.presets.system_prompt", Text)
    config.carry("shuffle_dataset", "data.shuffle", bool)
    if config.given.get("max_prompt_length") is None and (config.is_recent or "max_prompt_length" in config.given):
        config.put("data.max_prompt_length", _UNLIMITED_PROMPT)
        how = f"verl needs a limit, so it is {_UNLIMITED_PROMPT}. `check` refuses a longer prompt"
        config.differ("max_prompt_length", how)
    else:
        config.put("data.max_prompt_length", config.setting("max_prompt_length", Count, 512), "max_prompt_length")
        config.put("data.truncation", "left", "max_prompt_length")


def _carry_conversations(config: Conversion) -> None:
    key = "max_seq_length" if config.given.get("max_seq_length") else "max_length"
    if key in config.given and config.given[key] is None:
        config.put("data.truncation", "error")
        config.differ(key, "verl needs a limit, so it is 8192. `check` refuses a longer conversation")
        config.given[key] = 8192
    config.put("data.max_length", length := config.setting(key, Count, 1024), key)
    config.put("data.max_token_len_per_gpu", max(length, 8192))
    config.leave("open-r1 does not train with it", "system_prompt")
    config.leave(f"{key} decides", "max_length", "max_seq_length")
    if config.value("truncation_mode", Text, "keep_start") != "keep_start":
        config.differ("truncation_mode", "a long conversation keeps its start")
    if config.value("packing", bool):
        how = "a batch counts conversations, where TRL's counts packed blocks of max_length, so it has fewer tokens"
        config.differ("packing", f"{how}. Multiply data.train_batch_size by the conversations that fit in a block")
    switches = ("assistant_only_loss", "completion_only_loss")
    if not any(config.value(each, bool) for each in switches):
        how = "only the assistant's turns are trained on. Without this key, TRL trains on all of a conversation"
        config.differ(switches[0], how)
    config.leave("only the assistant's turns are trained on, always", *switches)
    if config.value("dataset_text_field", Text):
        config.differ("dataset_text_field", "plain text is not trained on: the rows must hold conversations")
    if config.value("loss_type", Text, "nll") not in ("nll", "chunked_nll"):
        config.differ("loss_type", "the loss is plain cross-entropy")
