"""Turn the model and data that a config names into absolute paths, so that no worker needs the network."""

import re
from pathlib import Path

from omegaconf import DictConfig

from nanoverl.config.recipe import shipped_recipes
from nanoverl.config.sft import is_sft
from nanoverl.data.presets import PRESETS, preset_name
from nanoverl.errors import InputError, did_you_mean

HUB_SECONDS = 10
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py"]


def is_remote(path: str) -> bool:
    """verl fetches these itself."""
    return path.startswith("hdfs://")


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


def locate_model(
    name: str, revision: str | None, *, weights: bool, option: str = "actor_rollout_ref.model.path"
) -> str:
    """A hub model is downloaded once, here. Without `weights`, only its config and tokenizer are."""
    path = Path(name).expanduser()
    if is_remote(name):
        return name
    if path.is_dir():
        if revision:
            raise InputError(f"nanoverl.model_revision is for a hub model, and {name} is a folder. Set it to null")
        if not (path / "config.json").is_file():
            hint = f" Did you mean {path / 'model'}?" if (path / "model").is_dir() else ""
            raise InputError(f"the model folder {name} has no config.json.{hint}")
        if weights and not (any(path.glob("*.safetensors")) or any(path.glob("*.bin"))):
            raise InputError(f"the model folder {name} has no weights")
        return str(path.absolute())
    if re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name):
        return _download(name, revision and str(revision), weights)
    earlier_stage = path.name == "model" and path.parent.name in shipped_recipes()
    remedy = f"It is written when `nanoverl train {path.parent.name}` finishes. Or set" if earlier_stage else "Set"
    raise InputError(f"the model {name} does not exist. {remedy} {option} to a folder or a hub id")


def _download(repository: str, revision: str | None, weights: bool) -> str:
    import httpx
    from huggingface_hub import HfApi, errors, snapshot_download

    problem, files = None, []
    try:  # one request with a deadline: the download functions would retry an unreachable hub for minutes
        info = HfApi().model_info(repository, revision=revision, timeout=HUB_SECONDS)
        files = [file.rfilename for file in info.siblings or () if "/" not in file.rfilename]
    except errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no revision {revision!r} (nanoverl.model_revision)") from None
    except errors.HfHubHTTPError as error:
        problem = (
            f"the hub answers {error.response.status_code}. Check the name; for a gated model, run `hf auth login`"
        )
    except (OSError, httpx.HTTPError, errors.HFValidationError):
        problem = "the hub can't be reached. Check the network, HF_ENDPOINT and HF_HUB_OFFLINE"

    only_pickles = files and not any(file.endswith(".safetensors") for file in files)
    patterns = _SMALL_FILES + (["pytorch_model*.bin" if only_pickles else "*.safetensors"] if weights else [])
    try:
        folder = snapshot_download(
            repository,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns="*/*",
            local_files_only=bool(problem),
        )
        return locate_model(folder, None, weights=weights)
    except (OSError, httpx.HTTPError, ValueError) as error:
        cause = problem or f"its download failed: {' '.join(str(error).split())}"
        raise InputError(f"the model {repository} is not a folder here or whole in the cache, and {cause}") from None
