"""Turn the data that a config names into absolute paths, so that no worker needs the network."""

from pathlib import Path

from omegaconf import DictConfig

from nanoverl.config.sft import is_sft
from nanoverl.data.presets import PRESETS, preset_name
from nanoverl.errors import InputError, did_you_mean
from nanoverl.generation.models import is_remote


def data_entries(config: DictConfig, split: str) -> list[str]:
    entries = config.data[f"{split}_files"]
    if not entries:
        raise InputError(f"data.{split}_files is empty. verl needs both training and validation data")
    return [str(entry) for entry in ([entries] if isinstance(entries, str | int | float) else entries)]


def locate_data(config: DictConfig, entry: str, split: str) -> str:
    """An entry is a file, a folder from `nanoverl prepare`, or a preset, which is prepared on first use."""
    path, part = Path(entry).expanduser(), "train" if split == "train" else "test"
    if is_remote(entry) or (config.data.custom_cls.path and not path.exists() and not preset_name(entry)):
        return entry
    for file in (path, path / f"{part}.parquet"):
        if file.is_file():
            return str(file.absolute())
    if preset_name(entry) and not is_sft(config):
        from nanoverl.data.cache import prepared_preset

        return str(prepared_preset(entry, part, **config.nanoverl.presets))
    if path.is_dir():
        raise InputError(f"data.{split}_files: the folder {entry} has no {part}.parquet. Name the file itself")
    if is_sft(config):
        raise InputError(
            f"data.{split}_files: {entry} does not exist. `nanoverl prepare SOURCE --sft --out DIR` makes it"
        )
    nearby = [str(path.with_name(file.name)) for file in path.parent.glob("*") if file.is_file()]
    raise InputError(
        f"data.{split}_files: {entry} is neither a file nor a preset.{did_you_mean(entry, [*nearby, *PRESETS])} "
        "`nanoverl prepare` makes a training file"
    )
