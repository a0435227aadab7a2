"""What the pre-flight check found."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig

from nanoverl.config.schedule import Schedule
from nanoverl.errors import InputError

SHOWN_CHARACTERS = 1500


@dataclass
class Preflight:
    as_given: DictConfig
    config: DictConfig  # a copy, with the model and the data as absolute paths
    schedule: Schedule | None = None  # None if the training rows could not be counted
    identity: dict[str, Any] = field(default_factory=dict)  # what a resumed run must share with this one
    notices: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # too long for every launch
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def steps(self) -> int | None:
        return self.schedule.steps if self.schedule else None

    def show(self, title: str, text: str) -> None:
        """Add the start of a text that the model will see, with its control characters spelled out."""
        shown = "".join(
            each if each.isprintable() or each in "\n\t" else repr(each)[1:-1] for each in text[:SHOWN_CHARACTERS]
        )
        self.details.append(f"{title}:\n{shown}".replace("\n", "\n  | "))

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Note the block's error and go on, so that one check reports all mistakes."""
        try:
            yield
        except InputError as error:
            self.errors.append(str(error))

    def text(self, *, details: bool) -> str:
        lines = [f"note: {notice}" for notice in self.notices] + self.facts + (self.details if details else [])
        return "\n".join(lines + [f"warning: {warning}" for warning in self.warnings])

    def raise_errors(self) -> None:
        if self.errors:
            raise InputError("\nerror: ".join(dict.fromkeys(self.errors)))
