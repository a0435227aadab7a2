"""Prepares the mixture that a recipe holds on first use, and keeps it under the data home."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from nanoverl.data.cache import is_whole, locked_for_preparing
from nanoverl.data.prepare import prepare, read_manifest
from nanoverl.data.presets import MIXTURE_KEY, data_home, preset_name
from nanoverl.data.summary import account
from nanoverl.errors import InputError
from nanoverl.formats import write_text

log = logging.getLogger(__name__)


def prepared_mixture(entry: str, part: str, mixture: Mapping[str, Any]) -> Path:
    """`part` is train or test. The test rows are those held out, or else the sources' own split."""
    mixture = {str(key).replace("-", "_"): value for key, value in mixture.items()}
    if not isinstance(mixture.get("sources"), list):
        raise InputError(
            f"the data `{entry}` needs {MIXTURE_KEY}.sources, a list such as [{{source: gsm8k, fraction: 0.5}}]"
        )
    if split := entry.partition(":")[2] or ("test" if part == "test" and not mixture.get("held_out") else ""):
        sources = [(each if isinstance(each, dict) else {"source": each}) for each in mixture["sources"]]
        mixture |= {
            "sources": [each | {"split": split, "limit": None, "fraction": None} for each in sources],
            "split": split,
            "held_out": None,
        }
    # A folder for each content, so that one recipe never replaces the file that another is training on.
    digest = hashlib.sha256(json.dumps([mixture, sorted(_local_files(mixture))], default=str).encode()).hexdigest()
    folder = data_home() / "mixtures" / digest[:16]
    path = folder / f"{'train' if split else part}.parquet"
    if is_whole(path, read_manifest(folder).get("train")):
        return path
    with locked_for_preparing(folder / "train.parquet"):
        if not is_whole(path, read_manifest(folder).get("train")):
            write_text(file := folder / "mixture.yaml", yaml.safe_dump(mixture, sort_keys=False))
            try:
                reports = prepare(file, folder, name="train").sources
            except InputError as error:
                raise InputError(
                    f"{MIXTURE_KEY}: {str(error).removeprefix(f'{file}: ').replace(str(file), 'it')}"
                ) from None
            log.info(
                "\n".join(
                    [f"Prepared {MIXTURE_KEY} in {folder}:", *(line for each in reports for line in account(each))]
                )
            )
    return path


def _local_files(mixture: Mapping[str, Any]) -> Iterator[tuple[str, int, int]]:
    names = [each.get("source") if isinstance(each, dict) else each for each in mixture["sources"]]
    others = mixture.get("decontaminate")
    for name in [*names, *(others if isinstance(others, list) else [others]), mixture.get("evaluation")]:
        if isinstance(name, str) and name and not preset_name(name):
            root = Path(name).expanduser()
            root = root if root.exists() else Path(name.partition(":")[0]).expanduser()
            for file in filter(Path.is_file, [root, *root.rglob("*")]):
                yield str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns
