"""verl's methods take their options from the config, so that is where one call's options have to go."""

import contextlib
from collections.abc import Iterator
from typing import Any

from omegaconf import DictConfig


@contextlib.contextmanager
def overridden(section: DictConfig, **values: Any) -> Iterator[None]:
    before = {key: section[key] for key in values}
    section.update(values)
    try:
        yield
    finally:
        section.update(before)
