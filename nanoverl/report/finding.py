"""What the diagnosis says about one fault."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """`name` is the same whenever the fault is. A `grave` fault wastes the run, so training reports it too."""

    name: str
    title: str
    evidence: str
    remedy: str
    grave: bool = False
    subject: str = ""  # the name of the run or evaluation

    def __str__(self) -> str:
        return f"{self.title}. {self.evidence} {self.remedy}".replace("`", "")  # the page sets these parts as code
