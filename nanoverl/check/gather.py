"""The one place that gathers the facts of a `Plan`. Each step adds to `found` why a fact was not to be had.

The model and the data become absolute paths, so that no worker needs the network.
"""

import copy
import itertools
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import xxhash
from omegaconf import DictConfig, OmegaConf

from nanoverl.check.findings import collecting, error, note, warning
from nanoverl.check.paths import missing_paths
from nanoverl.check.plan import Plan
from nanoverl.check.rows import Row, digest_of, drawn_rows, file_without, overlong_rows, read_rows
from nanoverl.config.rewards import build_rubric
from nanoverl.config.schedule import plan_schedule
from nanoverl.config.tools import toolbox_of
from nanoverl.config.tree import ROLLOUT, data_entries, is_sft, model_key, model_section
from nanoverl.data.presets import MIXTURE, PRESETS, is_prepared_on_use, preset_name
from nanoverl.data.schema import TOOL_FORMAT, TOOL_USE_SCHEMA, TOOLS
from nanoverl.errors import Finding, InputError, Mistake, did_you_mean, one_line
from nanoverl.generation.models import is_remote, locate_model, weights_digest
from nanoverl.generation.tokenizer_faults import text_fault


def locate_data(as_given: DictConfig, found: list[Finding]) -> Plan:
    config, located = copy.deepcopy(as_given), []
    config.trainer.default_local_dir = str(Path(config.trainer.default_local_dir).expanduser().absolute())
    for split in ("train",) if is_sft(config) and not config.data.val_files else ("train", "val"):
        entries, files = data_entries(config, split), []
        for entry in entries:
            with collecting(found, "data-missing"):
                files.append(_locate_entry(config, entry, split))
        if not entries:
            message = f"data.{split}_files is empty. verl needs both training and validation data"
            found.append(error("no-data", message))
        elif len(files) == len(entries):
            config.data[f"{split}_files"] = files
            located.append(split)
    return Plan(as_given, config, tuple(located), missing_paths(config))


def load_model(plan: Plan, found: list[Finding]) -> Plan:
    """Its config and its tokenizer, and no weights."""
    from nanoverl.plugin.preflight import load_model_config

    config, model = copy.deepcopy(plan.config), None
    name, option = str(model_section(config).path), f"{model_key(config)}.path"
    with collecting(found, "model-missing"):
        model_section(config).path = locate_model(name, config.nanoverl.model_revision, weights=False, option=option)
        if is_remote(name):
            message = f"{name} is remote, so nothing that depends on the model was checked"
            found.append(warning("model-unchecked", message))
            return plan
        if any(f"{model_key(config)}.{part}_path" in plan.missing_paths for part in ("tokenizer", "hf_config")):
            return replace(plan, config=config)
        try:
            loaded = load_model_config(config)
        except ValueError as cause:
            raise Mistake("model-unloadable", f"the model {name} can't be loaded: {cause}") from None
        with collecting(found, "tokenizer-changes-text"):
            if doubt := text_fault(loaded.tokenizer):
                found.append(warning("tokenizer-doubtful", doubt))
            model = loaded
    return replace(plan, config=config, model=model)


def load_data(plan: Plan, found: list[Finding]) -> Plan:
    """The rows and what is made of them: their prompts, their reward, and the length of the run."""
    plan = replace(plan, identity=_identity(plan.as_given))
    if is_sft(plan.config):
        plan = _load_conversations(plan, found)
    else:
        plan = _load_prompts(_load_rows(plan, found), found)
        with collecting(found, "bad-reward-term"):
            if plan.config.nanoverl.rewards:
                rubric = build_rubric(plan.config)
                plan = replace(plan, rubric=rubric, grader=asdict(rubric.grader))
    batches = (plan.train_size or 0) // plan.config.data.train_batch_size
    return replace(plan, schedule=plan_schedule(plan.config.trainer, batches) if batches else None)


def _locate_entry(config: DictConfig, entry: str, split: str) -> str:
    """An entry is a file, a folder from `nanoverl prepare`, or a preset or the mixture, prepared on first use."""
    path, part, key = Path(entry).expanduser(), "train" if split == "train" else "test", f"data.{split}_files"
    if is_remote(entry) or (config.data.custom_cls.path and not path.exists() and not is_prepared_on_use(entry)):
        return entry
    for file in (path, path / f"{part}.parquet"):
        if file.is_file():
            return str(file.absolute())
    if entry.partition(":")[0] == MIXTURE:
        from nanoverl.data.mixture_cache import prepared_mixture

        block: Any = OmegaConf.to_container(config.nanoverl, resolve=True)
        wording = {name: text for name, text in block.get("presets", {}).items() if text is not None}
        return str(prepared_mixture(entry, part, {"sft": is_sft(config)} | wording | block["mixture"]))
    if preset_name(entry) and not is_sft(config):
        from nanoverl.data.cache import prepared_preset

        try:
            return str(prepared_preset(entry, part, **config.nanoverl.presets))
        except InputError as cause:
            raise Mistake("preset-unavailable", str(cause)) from None
    if path.is_dir():
        raise InputError(f"{key}: the folder {entry} has no {part}.parquet. Name the file itself")
    if is_sft(config):
        raise InputError(f"{key}: {entry} does not exist. `nanoverl prepare SOURCE --sft --out DIR` makes it")
    nearby = [str(path.with_name(file.name)) for file in path.parent.glob("*") if file.is_file()]
    near = did_you_mean(entry, [*nearby, *PRESETS])
    raise InputError(f"{key}: {entry} is neither a file nor a preset.{near} `nanoverl prepare` makes a training file")


def _identity(config: DictConfig) -> dict[str, Any]:
    name = str(model_section(config).path)
    return {
        "model": str(path.resolve()) if (path := Path(name).expanduser()).exists() else name,
        "model_digest": weights_digest(path),
        "model_revision": config.nanoverl.model_revision,
        "data": data_entries(config, "train"),
        "data_digest": None,
        "resume_from_path": config.trainer.resume_from_path,
    }


def _load_rows(plan: Plan, found: list[Finding]) -> Plan:
    config, identity = copy.deepcopy(plan.config), plan.identity
    stored = {split: rows for split in plan.located if (rows := read_rows(config.data, split, found)) is not None}
    drawn = {split: drawn_rows(config, split, rows) for split, rows in stored.items()}
    if "train" in drawn:
        first = stored["train"][: len(drawn["train"])]  # a run folder of format 1 knows its data by these alone
        with collecting(found, "presets-unwritable"):
            if files := _presets_without_overlap(plan, drawn, found):
                config.data.train_files = files
                drawn["train"] = drawn_rows(config, "train", read_rows(config.data, "train", found) or [])
        identity = identity | {"data_digest": digest_of(first), "taken_digest": digest_of(drawn["train"])}
    return replace(plan, config=config, drawn=drawn, identity=identity)


def _presets_without_overlap(plan: Plan, drawn: Mapping[str, list[Row]], found: list[Finding]) -> list[str]:
    """Other files to train on, or none. Public sets overlap, which is no mistake of the user's, so it is mended."""
    entries = [entry for split in ("train", "val") for entry in data_entries(plan.as_given, split)]
    only_presets = all(is_prepared_on_use(entry) and not Path(entry).is_file() for entry in entries)
    if plan.config.nanoverl.allow_overlap or not only_presets:
        return []
    trained, asked = {row.question for row in drawn["train"]}, [row.question for row in drawn.get("val", ())]
    shared, data = sum(question in trained for question in asked), plan.config.data
    if not shared or trained.issubset(asked) or data.train_files == data.val_files:
        return []
    files = [kept for file in data.train_files if (kept := file_without(Path(file), set(asked)))]
    message = f"{shared} validation problem(s) are in the training data too, and are left out of training."
    found.append(note("overlap-removed", f"{message} nanoverl.allow_overlap=true keeps them"))
    return files


def _load_prompts(plan: Plan, found: list[Finding]) -> Plan:
    data, rows = plan.config.data, dict(plan.drawn)
    with collecting(found, "prompt-unbuildable"):
        if plan.model:
            prompt_of = _prompt_builder(plan)
            overlong = {split: overlong_rows(data, some, plan.model.tokenizer) for split, some in rows.items()}
            plan = replace(plan, prompt_of=prompt_of, overlong=overlong)
    for split, too_long in plan.overlong.items() if data.filter_overlong_prompts else ():
        rows[split] = [row for index, row in enumerate(rows[split]) if index not in too_long]
    return replace(plan, rows=rows, train_size=len(rows["train"]) if "train" in rows else None)


def _prompt_builder(plan: Plan) -> Callable[[Row], str]:
    """Each agent loop that the run will use is made, and tried on a row of each split."""
    from nanoverl.plugin.loop_trial import prompt_builder

    if not plan.model.tokenizer.chat_template:
        remedy = "Set actor_rollout_ref.model.custom_chat_template, as r1_zero_math does"
        raise Mistake("no-chat-template", f"the model has no chat template. {remedy}")
    try:
        toolbox_of(plan.config)
    except InputError as cause:
        raise Mistake("bad-tool", str(cause)) from None
    default = plan.config.actor_rollout_ref.rollout.agent.default_agent_loop
    firsts = {(split, row.agent_loop): row for split, rows in plan.drawn.items() for row in reversed(rows)}.values()
    # Where no row could be read, the default loop is the best guess.
    places = {row.agent_loop: row.place for row in firsts} or {"": ""}
    builders = {}
    for name, place in places.items():
        origin = f"the agent_name of {place}" if name else f"{ROLLOUT}.agent.default_agent_loop"
        builders[name] = prompt_builder(plan.config, plan.model, name or default, origin)

    def prompt_of(row: Row) -> str:
        try:
            return plan.model.tokenizer.decode(builders[row.agent_loop](row.messages))
        except Exception as cause:  # templates raise what they like
            message = f"verl can't build a prompt with this model's template for {row.place}"
            raise Mistake("prompt-unbuildable", f"{message}: {type(cause).__name__}: {cause}") from None

    for row in firsts:
        prompt_of(row)
    return prompt_of


def _load_conversations(plan: Plan, found: list[Finding]) -> Plan:
    from nanoverl.plugin.sft_data import Conversations, encoder_for

    if not plan.model:
        return plan
    try:
        data, encoder, loaded = plan.config.data, encoder_for(plan.config, plan.model), {}
    except (ValueError, ImportError) as cause:
        found.append(error("model-not-tunable", f"the model can't be fine-tuned: {one_line(cause)}"))
        return plan
    if data.custom_cls.path:
        found.append(warning("data-unchecked", "the data was not checked, as it is read by data.custom_cls"))
        return plan
    for split in plan.located:
        files = data[f"{split}_files"]
        try:
            rows = Conversations(files, data[f"{split}_max_samples"], data, encoder, plan.model.hf_config.model_type)
            messages = rows.rows.data.column(data.messages_key)
        except Exception:  # `datasets` has no common base class for its failures
            names = ", ".join(Path(file).name for file in files)
            message = f"data.{split}_files ({names}) must be conversations from `nanoverl prepare --sft`"
            found.append(error("not-conversations", message))
            continue
        loaded[split] = rows
        if split == "train":
            digest = xxhash.xxh3_64()
            for row in itertools.islice(messages, len(rows)):
                digest.update(ascii(row.as_py()).encode())
            if rows.rows.column_names == TOOL_USE_SCHEMA.names:  # which no run of the first release has
                for cell in itertools.chain(rows.rows[TOOLS], rows.rows[TOOL_FORMAT]):
                    digest.update(ascii(cell).encode())
            plan = replace(plan, train_size=len(rows), identity=plan.identity | {"data_digest": digest.hexdigest()})
    return replace(plan, conversations=loaded)
