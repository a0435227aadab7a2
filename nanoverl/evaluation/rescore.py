"""`nanoverl score RUN`: a run's saved rollouts under another rubric, and what that would have changed."""

import contextlib
import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from tqdm import tqdm

from nanoverl.errors import InputError
from nanoverl.evaluation.score_file import Row, Totals, check_out, scored_row
from nanoverl.formats import atomic_path, json_line
from nanoverl.rewards import Rollout, Rubric, Score
from nanoverl.runs.rollouts import ALL_STEPS, read_groups, require_steps, rollout_files

EXAMPLES = 3
_SAME = 1e-9  # rewards that differ by less are equal sums of different terms

Saved = TypeVar("Saved", Rollout, Score)


@dataclass
class Changes:
    before: Totals = field(default_factory=Totals)
    after: Totals = field(default_factory=Totals)
    moves: Counter[tuple[str, str]] = field(default_factory=Counter)  # from one status to another
    counts: Counter[str] = field(default_factory=Counter)
    largest: list[tuple[float, str]] = field(default_factory=list)

    def add(self, rows: Sequence[Row], scores: Sequence[Score]) -> None:
        """Count one group."""
        earlier = [_saved(Score, row) for row in rows]
        was, now = _sides(earlier), _sides(scores)
        self.counts.update(groups=1, taught=any(was), teaches=any(now))
        for row, old, new, old_side, new_side in zip(rows, earlier, scores, was, now, strict=True):
            self.before.add(old)
            self.after.add(new)
            self.moves[old.status, new.status] += old.status != new.status
            shift = abs((new.total or 0.0) - (old.total or 0.0))
            changed = shift > _SAME or (old.total is None) != (new.total is None)
            self.counts.update(changed=changed, flipped=old_side * new_side < 0)
            if changed:
                place = f"step {row['step']}, group {row['group']}"
                text = f"{place}: {_number(old.total)} -> {_number(new.total)}, ending {row['response'][-60:]!r}"
                self.largest = heapq.nlargest(EXAMPLES, {*self.largest, (shift, text)})

    def text(self) -> str:
        counts, names = self.counts, dict.fromkeys(["total", *self.before.sums, *self.after.sums])
        table: list[tuple[str, ...]] = [("", "before", "after")]
        table += [(f"mean {name}", *(_number(each.mean(name)) for each in (self.before, self.after))) for name in names]
        table.append(("groups with a gradient", f"{counts['taught']:,}", f"{counts['teaches']:,}"))
        width = max(len(row[0]) for row in table)
        lines = [
            f"{self.after.statuses.total():,} rollouts in {counts['groups']:,} groups. "
            f"The reward changed for {counts['changed']:,}, and the advantage changed sign for {counts['flipped']:,}.",
            *(f"  {label:{width}}  {before:>9}  {after:>9}" for label, before, after in table),
            *(f"  {count:,} went from {old} to {new}" for (old, new), count in (+self.moves).most_common()),
            *(f"  no score for {count:,}: {cause}" for cause, count in self.after.causes.most_common(5)),
        ]
        if self.largest:
            lines += ["Largest changes:", *(f"  {text}" for _, text in self.largest)]
        return "\n".join(lines)


def rescore_run(run: Path, out: Path | None, rubric: Rubric, steps: range = ALL_STEPS) -> Changes:
    """Only training rollouts count. One step is in memory at a time."""
    require_steps(run, steps)
    changes = Changes()
    with contextlib.ExitStack() as stack:
        if out:
            check_out(out, run / "metrics.jsonl")
        file = stack.enter_context(stack.enter_context(atomic_path(out)).open("w")) if out else None
        for rows, scores in _rescored(run, rubric, steps):
            changes.add(rows, scores)
            if file:
                file.writelines(json_line(scored_row(row, score)) for row, score in zip(rows, scores, strict=True))
        if not changes.counts["groups"]:
            remedy = "Name the folder of a run that has taken a step" if steps == ALL_STEPS else "Choose other --steps"
            raise InputError(f"{run} has no saved training rollouts to score. {remedy}")
    return changes


def _rescored(run: Path, rubric: Rubric, steps: range) -> Iterator[tuple[list[Row], list[Score]]]:
    for path in tqdm(rollout_files(run, steps=steps), unit=" steps", disable=None, leave=False):
        # Where the sampler failed there is no response, and an empty one would be graded as the model's.
        sampled = ([row for row in group if "generation" not in row["failures"]] for group in read_groups(path))
        groups = [group for group in sampled if group]
        scores = rubric.score_groups([[_saved(Rollout, row) for row in group] for group in groups])
        yield from zip(groups, scores, strict=True)


def _saved(kind: type[Saved], row: Row) -> Saved:
    return kind(**{each.name: row[each.name] for each in fields(kind) if each.name in row})


def _sides(scores: Sequence[Score]) -> list[int]:
    """The sign of each rollout's advantage: 1 above its group's mean, -1 below it, and 0 on it or with no reward."""
    mean = fmean([score.total for score in scores if score.total is not None] or [0.0])
    gaps = [0.0 if score.total is None else score.total - mean for score in scores]
    return [(gap > _SAME) - (gap < -_SAME) for gap in gaps]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"
