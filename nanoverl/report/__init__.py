"""`nanoverl report`: one HTML file with the diagnosis, the curves and the rollouts of runs or evaluations."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nanoverl.errors import InputError
from nanoverl.formats import write_text
from nanoverl.report.diagnosis import diagnose
from nanoverl.report.finding import Finding
from nanoverl.report.page import render
from nanoverl.report.subjects import read_subjects
from nanoverl.runs.rollouts import ALL_STEPS, require_steps


@dataclass(frozen=True)
class Report:
    path: Path
    findings: list[Finding]


def write_report(folders: Sequence[Path], out: Path | None = None, *, steps: range = ALL_STEPS) -> Report:
    """`out` defaults to `report.html` in the first folder. `steps` limits the rollouts, and not the curves."""
    folders = [Path(folder).expanduser() for folder in folders]
    if not folders:
        raise InputError("a report needs the folder of at least one run or evaluation")
    path = Path(out).expanduser() if out else folders[0] / "report.html"
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {path} must name an .html file")
    subjects = read_subjects(folders, steps)
    if len(folders) == 1:  # of several runs, some may be shorter
        require_steps(folders[0], steps)
    findings = [finding for subject in subjects for finding in diagnose(subject)]
    try:
        write_text(path, render(subjects, findings))
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}. Choose another --out") from None
    return Report(path, findings)
