"""Rollouts from rows that other tools made: verl's data, a file to score, or a batch from TRL."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from nanoverl.errors import InputError
from nanoverl.formats import gold_and_tests, user_columns
from nanoverl.rewards.rollout import THINK, Rollout, with_open_reasoning

RESPONSE_COLUMNS = ("response", "completion", "output", "generation")
GOLD_COLUMNS = ("gold", "ground_truth", "gts", "final_answer", "answer", "solution")
TEST_COLUMNS = ("tests", "verification_info")
PROMPT_COLUMNS = ("prompt", "input", "problem", "question")


def rollout_for_row(row: Mapping[str, Any], source_key: str, **generated: Any) -> Rollout:
    """A rollout of the problem in a row of verl's. `generated` holds its response, prompt, tokens and truncated."""
    gold, tests = gold_and_tests(row.get("reward_model"))
    source = str(row.get(source_key) or "")
    return Rollout(gold=gold, tests=tests, data_source=source, extra=user_columns(row.get("extra_info")), **generated)


def rollout_from_row(row: Mapping[str, Any], *, in_reasoning: bool = False) -> Rollout:
    """A row's other columns reach the terms as `Rollout.extra`."""
    if not any(column in row for column in RESPONSE_COLUMNS):
        raise InputError(f"it needs a 'response' column, and has: {', '.join(map(str, row))}")
    gold, tests = _first(row, GOLD_COLUMNS), _first(row, TEST_COLUMNS)
    if isinstance(row.get("reward_model"), Mapping):
        gold, tests = gold_and_tests(row["reward_model"])
    prompt = _text(_first(row, PROMPT_COLUMNS))
    extra = row["extra"] if isinstance(row.get("extra"), Mapping) else {**row, **user_columns(row.get("extra_info"))}
    return Rollout(
        response=_text(_first(row, RESPONSE_COLUMNS)),
        prompt=with_open_reasoning(prompt) if in_reasoning else prompt,
        gold=gold,
        tests=tests,
        data_source=str(row.get("data_source") or ""),
        tokens=row["tokens"] if isinstance(row.get("tokens"), int) else None,
        truncated=str(row.get("truncated")).lower() in ("true", "1") or row.get("finish_reason") == "length",
        extra=extra,
    )


def rollouts_from_trl(prompts: Sequence[Any], completions: Sequence[Any], columns: Mapping[str, Any]) -> list[Rollout]:
    """TRL passes each data set column as a list, beside arguments of its own. `in_reasoning` may be a column."""
    lists = {key: each for key, each in columns.items() if isinstance(each, list) and len(each) == len(completions)}
    rollouts = []
    for index, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        row = {key: each[index] for key, each in lists.items()} | {"prompt": prompt, "response": completion}
        if (ids := row.pop("completion_ids", None)) is not None:
            row["tokens"] = len(ids)
        rollouts.append(rollout_from_row(row, in_reasoning=bool(row.get("in_reasoning"))))
    return rollouts


def decode_ground_truth(truth: Any) -> tuple[Any, Any]:
    """Gold and tests, for callers that get `ground_truth` without its `style`. No LaTeX starts like these."""
    if isinstance(truth, Mapping) or (isinstance(truth, str) and truth.startswith('{"')):
        return None, truth
    if isinstance(truth, str) and truth.startswith('["'):
        try:
            return json.loads(truth), None
        except ValueError:
            pass
    return truth, None


def _first(row: Mapping[str, Any], columns: Sequence[str]) -> Any:
    """The first of the columns that the row has, even if it is empty there."""
    return next((row[column] for column in columns if column in row), None)


def _text(value: Any) -> str:
    """Chat messages as plain text. Reasoning that a parser split off goes back between its tags."""
    if isinstance(value, list):
        if not all(isinstance(message, Mapping) for message in value):
            raise InputError("it holds a list where one text was expected. Give each response a row of its own")
        return "\n".join(map(_text, value))
    if isinstance(value, Mapping):
        reasoning = value.get("reasoning_content") or value.get("reasoning")
        content = _text(value.get("content", value.get("text")))
        return f"{THINK}\n{reasoning}\n</think>\n{content}" if reasoning else content
    return "" if value is None else str(value)
