"""From the tallies of an evaluation to `summary.json`, `problems.jsonl` and a table."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from nanoverl.evaluation.folder import SUMMARY, Record, Store, Tally
from nanoverl.evaluation.problems import Problem
from nanoverl.evaluation.statistics import consensus, mean_interval
from nanoverl.formats import EVALUATION_FORMAT, PROBLEMS, atomic_path, json_line, write_json
from nanoverl.rewards.rubric import THREADS
from nanoverl.rewards.summary import k_values, pass_at_k


def write_summary(folder: Path, protocol: Record, sets: Mapping[str, Sequence[Problem]], store: Store) -> Record:
    """Speed is apart from the results, which are the same for the same samples."""
    results, speed = {}, {}
    with atomic_path(folder / PROBLEMS) as scratch, scratch.open("w") as file:
        for name, problems in sets.items():
            tallies = [store.tallies[name, problem.id] for problem in problems]
            voting = [tally for problem, tally in zip(problems, tallies, strict=True) if problem.tests is None]
            results[name] = _results(tallies, voting, protocol["samples"])
            tokens, seconds = sum(tally.tokens for tally in tallies), store.seconds[name]
            speed[name] = {"tokens": tokens, "seconds": seconds, "tokens_per_second": _ratio(tokens or None, seconds)}
            for problem, tally in zip(problems, tallies, strict=True):
                row = {"data": name, "problem": problem.id, "prompt": problem.prompt, "gold": problem.gold}
                file.write(json_line(row | {"graded": tally.graded, "correct": tally.correct}))
    summary = {"format": EVALUATION_FORMAT, "protocol": protocol, "results": results, "speed": speed}
    write_json(folder / SUMMARY, summary)
    return summary


def _results(tallies: Sequence[Tally], voting: Sequence[Tally], samples: int) -> Record:
    """Samples that are missing or have a bad gold count neither way. A score with nothing behind it is None."""
    results: Record = {"problems": len(tallies), "samples": samples}
    for k in k_values(samples):
        chances = [pass_at_k(tally.graded, tally.correct, k) for tally in tallies if tally.graded >= k]
        results[f"pass@{k}"] = fmean(chances) if chances else None
        if k == 1:
            results["pass@1_ci95"] = list(mean_interval(chances)) if chances else None
    with ThreadPoolExecutor(THREADS) as threads:
        votes = list(threads.map(lambda t: consensus(t.correct, t.wrong_answers), [t for t in voting if t.graded]))
    graded = sum(tally.graded for tally in tallies)
    return results | {
        f"cons@{samples}": fmean(votes) if votes else None,
        "truncated": _ratio(sum(tally.truncated for tally in tallies), graded),
        "no_answer": _ratio(sum(tally.no_answer for tally in tallies), graded),
        "mean_tokens": _ratio(sum(tally.tokens for tally in tallies), sum(tally.measured for tally in tallies)),
        "missing": sum(samples - tally.done.bit_count() for tally in tallies),
        "bad_gold": sum(tally.bad_gold for tally in tallies),
    }


def _ratio(part: float | None, whole: float) -> float | None:
    return part / whole if whole and part is not None else None


def summary_table(summary: Record) -> str:
    """A column for each data set, so that it stays narrow however many values of k there are."""
    samples, results = summary["protocol"]["samples"], list(summary["results"].values())

    def row(label: str, key: str, style: str, columns: Sequence[Record] = results) -> list[str]:
        return [label, *("-" if each[key] is None else format(each[key], style) for each in columns)]

    shares = [*(f"pass@{k}" for k in k_values(samples)), f"cons@{samples}", "truncated", "no_answer"]
    intervals = [each["pass@1_ci95"] for each in results]
    rows = [["", *summary["results"]], row("problems", "problems", ",")]
    rows += [row(key.replace("_", " "), key, ".1%") for key in shares]
    rows.insert(3, ["  95% interval", *("{:.1%} to {:.1%}".format(*each) if each else "-" for each in intervals)])
    rows.append(row("mean tokens", "mean_tokens", ",.0f"))
    rows.append(row("tokens a second", "tokens_per_second", ",.0f", list(summary["speed"].values())))
    for label, key in (("samples missing", "missing"), ("left out: bad gold", "bad_gold")):
        if any(each[key] for each in results):
            rows.append(row(label, key, ","))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join([each[0].ljust(widths[0]), *map(str.rjust, each[1:], widths[1:])]) for each in rows)
