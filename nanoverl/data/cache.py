"""Prepares a preset that a recipe names on first use, and keeps it under the data home."""

import hashlib
import json
import logging
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from nanoverl.data.hub import hub_revision
from nanoverl.data.options import make_plan
from nanoverl.data.prepare import Prepared, prepare, read_manifest
from nanoverl.data.presets import PRESETS, preset_name, preset_path, preset_split
from nanoverl.data.sources import file_sha256, generated_sha256
from nanoverl.data.summary import account
from nanoverl.errors import InputError

log = logging.getLogger(__name__)


def prepared_preset(
    text: str, default_split: str = "train", *, instruction: str | None = None, system_prompt: str | None = None
) -> Path:
    """The parquet file of a preset such as `aime24` or `gsm8k:test`. For the two prompts, "" is none."""
    name, split, path, options = _locate(text, default_split, instruction, system_prompt)
    if entry := _current_entry(name, split, path, options):
        if entry["nanoverl"] != version("nanoverl"):
            changed = ", ".join(_changes(entry, name, split, options))
            log.warning(
                f"{path} was prepared by nanoverl {entry['nanoverl']}{changed and f' with another {changed}'}, and is "
                "used as it is. Delete the file to have this release prepare it."
            )
        _warn_if_hub_moved(entry["sources"][0]["origin"], path)
        return path
    with locked_for_preparing(path):
        if not _current_entry(name, split, path, options):  # another job may have done it while this one waited
            if path.exists():
                log.warning(f"{path} is out of date or damaged, so it is prepared again.")
            report = prepare(name, path.parent, name=path.stem, **options).sources[0]
            if report.rejected or report.warned:
                log.warning("\n".join([f"Prepared {name} as {path}:", *account(report)]))
    return path


def locked_for_preparing(path: Path) -> AbstractContextManager:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path.with_name(f".{path.stem}.lock")).acquire()
    except OSError as error:
        raise InputError(
            f"Can't write to {path.parent}: {error.strerror}. Set NANOVERL_DATA to another folder."
        ) from None


def refresh_preset(text: str, folder: Path | None = None) -> Prepared:
    """Prepare a preset anew, as `prepared_preset` would by default, or under the same file name in `folder`."""
    name, _, path, options = _locate(text, "train", None, None)
    return prepare(name, folder or path.parent, name=path.stem, **options)


def _locate(
    text: str, default_split: str, instruction: str | None, system_prompt: str | None
) -> tuple[str, str, Path, dict[str, Any]]:
    if not (name := preset_name(text)):
        raise InputError(f"{text} is not a preset. The presets are {', '.join(PRESETS)}.")
    split = preset_split(name, text.partition(":")[2], default_split)
    path = preset_path(name, split)
    if instruction is not None or system_prompt is not None:
        # A folder for each wording, so that one recipe never replaces the file that another is training on.
        wording = hashlib.sha256(json.dumps([instruction, system_prompt]).encode()).hexdigest()[:12]
        path = Path(f"{path.parent}-{wording}", path.name)
    preset = PRESETS[name]
    options = {
        "split": split,
        "config": preset.config,
        "instruction": preset.instruction if instruction is None else instruction,
        "system_prompt": preset.system_prompt if system_prompt is None else system_prompt,
    }
    return name, split, path, options


def _current_entry(name: str, split: str, path: Path, options: dict[str, Any]) -> dict[str, Any] | None:
    """The file's entry in the manifest, if it is this preset and whole.

    Another release's file is never out of date: it may be the only copy here, and a run may have begun on it.
    """
    entry = read_manifest(path.parent).get(path.stem)
    if not entry or not path.is_file():
        return None
    origin = entry["sources"][0]["origin"]
    is_current = (
        [source["source"] for source in entry["options"]["sources"]] == [name]
        and (entry["nanoverl"] != version("nanoverl") or not _changes(entry, name, split, options))
        and is_whole(path, entry)
        and all(file_sha256(Path(file)) == sha for file, sha in origin.get("files", {}).items() if Path(file).exists())
    )
    return entry if is_current else None


def is_whole(path: Path, entry: dict[str, Any] | None) -> bool:
    """Whether the file is the one that its entry in the manifest describes."""
    stored = entry["files"].get(path.name, {}) if entry else {}
    return path.is_file() and stored.get("sha256") == file_sha256(path)


def _changes(entry: dict[str, Any], name: str, split: str, options: dict[str, Any]) -> list[str]:
    """What would go into the file now that did not then. An option that only one side knows is no change."""
    before, now = (
        {key: value for key, value in plan.items() if key != "sources"}
        | {f"source's {key}" if key in plan else key: value for key, value in plan["sources"][0].items()}
        for plan in (entry["options"], make_plan(name, **options).model_dump(mode="json"))
    )
    origin, hub_id = entry["sources"][0]["origin"], PRESETS[name].hub_id
    same_rows = origin.get("dataset") == hub_id if hub_id else origin.get("sha256") == generated_sha256(name, split)
    return [key for key in now if before.get(key, now[key]) != now[key]] + ["source"] * (not same_rows)


def _warn_if_hub_moved(origin: dict[str, Any], path: Path) -> None:
    """The file is not replaced, because a run that resumes must find the data that it started on."""
    try:
        latest = origin.get("revision") and hub_revision(origin["dataset"], seconds=1)
    except InputError:  # withdrawn from the hub, which leaves this copy as the only one
        return
    if latest and latest != origin["revision"]:
        log.warning(
            f"{path} is from revision {origin['revision'][:8]} of {origin['dataset']}, and the hub now has "
            f"{latest[:8]}. Delete the file to get the new one."
        )
