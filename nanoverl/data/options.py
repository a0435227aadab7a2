"""What to prepare, and how. The command's flags, a mixture's keys and the manifest all use these names."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nanoverl.data.presets import preset_name
from nanoverl.data.text import open_text
from nanoverl.errors import InputError, did_you_mean, flag, one_line
from nanoverl.flags import option

log = logging.getLogger(__name__)

_FOR_FILES = {"split", "config", "revision", "sheet", "encoding", "question_key", "question_template", "answer_key"}
OneOrMany = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _mapping(value: Any) -> Any:
    try:
        return yaml.safe_load(value) if isinstance(value, str) else value
    except yaml.YAMLError as error:
        raise ValueError(f"it can't be read as YAML: {one_line(error)}") from None


class Source(BaseModel):
    """The options that may differ between the sources of a mixture."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    source: str = Field(coerce_numbers_to_str=False)  # coercion would refuse a file name that is not UTF-8
    split: str | None = None

    sft: bool | None = option(None, None, "read conversations, for `nanoverl sft` (default: detected)")
    tool_format: Literal["hermes", "code_block"] | None = option(
        None, "NAME", "code_block: a reply's ```output blocks are results, and no targets. It implies --sft"
    )
    config: str | None = option(None, None, "a hub data set's config")
    revision: str | None = option(None, None, "a hub data set's branch, tag or commit")
    sheet: str | None = option(None, None, "a workbook's sheet (default: the one with the problems)")
    encoding: str | None = option(None, None, "a text file's encoding (default: detected)")
    question_key: str | None = option(None, "COLUMN", "the column of problems or conversations (default: detected)")
    preferred_key: str | None = None  # in a mixture: the column of problems where a source has it
    question_template: str | None = option(None, "TEXT", "or the problem, from columns: 'Make {target} of {nums}.'")
    answer_key: str | None = option(None, "COLUMN", "the column of answers, tests or replies (default: detected)")
    decimal_comma: bool = option(False, None, "read the answer 2,5 as 2.5")
    trust_answers: bool = option(False, None, "keep answers that a spreadsheet may have changed, and tests in doubt")

    rows: int | None = option(None, "N", "the training problems to generate, for all tasks together", gt=0)
    task_options: Annotated[dict[str, Any] | None, BeforeValidator(_mapping)] = option(
        None, "YAML", "the tasks' own options: '{max_terms: 3}', or '{chain_sum: {max_terms: 3}}'", {"type": str}
    )

    instruction: str | None = option(None, "TEXT", "follows each problem; '' for none (default: asks for a box)")
    system_prompt: str | None = option(None, "TEXT", "replaces the source's; '' for none")
    data_source: str | None = option(None, "NAME", "the name under which scores are reported (default: the source's)")

    where: OneOrMany = option((), "CONDITION", "keep rows such as 'level>=3' or 'date>=2024-08-01'; may be repeated")
    drop_doubtful: bool = option(False, None, "drop the rows that would get a warning, such as needs_checker")
    fraction: float = option(1.0, "SHARE", "keep this share of the clean rows, chosen at random", gt=0, le=1)
    limit: int | None = option(None, "N", "keep only the first N of each source's clean rows", gt=0)
    benchmark: bool | None = option(
        None, None, "keep every problem, and only warn (default: for benchmark presets, and test and validation splits)"
    )

    @property
    def is_gym(self) -> bool:
        return self.source.partition(":")[0].replace("_", "-") == "reasoning-gym"


class Plan(BaseModel):
    """The sources, and the options that hold for all of them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sources: tuple[Source, ...] = Field(min_length=1)
    split: str = option("train", None, "the split to read, and the output's name", pattern=r"^\w[\w.-]*$")

    verifier: Any = option(
        None, "FILE.py:FN", "your own check of an answer, with which a row needs no gold", exclude=True
    )

    seed: int = option(0, None, "for --fraction, --held-out and reasoning-gym", ge=0)
    held_out: float = option(0.0, "SHARE", "move this share of the rows, such as 0.1, to test.parquet", ge=0, lt=1)
    model: str | None = option(None, None, "drop prompts that are too long under this model's chat template")
    max_prompt_tokens: int | None = option(None, "N", "the limit for --model (default: 1024)", gt=0)
    decontaminate: OneOrMany = option((), "BENCHMARK", "drop problems in these", {"action": "extend", "nargs": "+"})
    ngram: int = option(8, "N", "words in an n-gram, for --decontaminate", gt=0)
    min_overlap: float = option(0.5, "SHARE", "shared n-grams that make a match", ge=0, le=1)
    evaluation: str | None = option(None, "DIR", "keep problems that this evaluation or run got right and wrong")
    pass_rate: tuple[float, float] | None = option(
        None, "RATE", "or those whose pass rate there is in this range", {"action": "store", "type": float, "nargs": 2}
    )

    @property
    def holds_out(self) -> bool:
        """Whether there is a test file. reasoning-gym has one unless `held_out` is set to 0."""
        by_default = "held_out" not in self.model_fields_set and any(each.is_gym for each in self.sources)
        return bool(self.held_out) or by_default


def make_plan(source: str | Path, **options: Any) -> Plan:
    """The plan for one source or a mixture file. An option that is None is left at its default."""
    settings = {key: value for key, value in options.items() if value is not None}
    if not source:
        raise InputError("The source is empty. Give a preset, a hub id, a folder or a file.")
    if isinstance(source, Path):
        source = source.expanduser().absolute()  # so that a folder called `math` is not taken for the preset
    is_mixture = Path(source).suffix.lower() in (".yaml", ".yml")
    settings = (_read_mixture(Path(source)) if is_mixture else {"sources": [{"source": str(source)}]}) | settings
    shared = {key: settings.pop(key) for key in Source.model_fields if key in settings and key != "split"}
    try:
        plan = Plan.model_validate(settings | {"sources": [shared | entry for entry in settings["sources"]]})
    except ValidationError as error:
        raise InputError(
            f"{source}: {_explain(error, '`{}`'.format)}" if is_mixture else _explain(error, flag)
        ) from None
    if any(each.question_key and each.question_template for each in plan.sources):
        raise InputError("--question-key and --question-template both say what the problem is. Leave out one of them.")
    for each, entry in zip(plan.sources, settings["sources"], strict=True):
        for key in shared.keys() & entry.keys():
            if options.get(key) not in (None, entry[key]):
                log.warning(f"{flag(key)} has no effect on {each.source}, which has its own `{key}` in {source}.")
        # Given for all sources, these are for those that can use them.
        given = entry if any(other.is_gym for other in plan.sources) else shared | entry
        for key in () if each.is_gym else given.keys() & {"rows", "task_options"}:
            raise InputError(f"{flag(key)} is for reasoning-gym, not {each.source}. To keep fewer rows, use --limit.")
        for key in entry.keys() & _FOR_FILES if each.is_gym else ():
            raise InputError(f"{each.source} is generated, so leave out `{key}`.")
    if unused := all(each.is_gym for each in plan.sources) and sorted(shared.keys() & _FOR_FILES):
        raise InputError(f"{source} is generated, so leave out {', '.join(map(flag, unused))}.")
    if plan.max_prompt_tokens and not plan.model:
        raise InputError("--max-prompt-tokens needs --model, whose tokenizer and chat template do the counting.")
    if plan.pass_rate and not (plan.evaluation and 0 <= plan.pass_rate[0] <= plan.pass_rate[1] <= 1):
        raise InputError("--pass-rate needs --evaluation, and two shares from 0 to 1, the lower one first.")
    if plan.held_out and plan.split == "test":
        raise InputError("--held-out writes test.parquet, and so does --split test. Leave out one of them.")
    return plan


def _read_mixture(path: Path) -> dict[str, Any]:
    try:
        with open_text(path) as file:
            settings = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {one_line(error)}") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("sources"), list):
        raise InputError(f"{path} needs a list of sources, such as `sources: [{{source: gsm8k, fraction: 0.5}}]`.")

    def beside(name: Any) -> Any:
        # Paths are relative to the mixture, so that it means the same from any working directory.
        is_path = isinstance(name, str) and name and not preset_name(name) and (path.parent / name).exists()
        return str((path.parent / name).absolute()) if is_path else name

    def spelled(entry: dict[Any, Any]) -> dict[str, Any]:
        return {str(key).replace("-", "_"): value for key, value in entry.items() if value is not None}

    settings = spelled(settings)
    if "verifier" in settings:
        raise InputError(f"{path} names a verifier, and a file of data may name no code. Give it with --verifier.")
    entries = [spelled(entry) if isinstance(entry, dict) else {"source": entry} for entry in settings["sources"]]
    settings["sources"] = [
        entry | {"source": beside(entry["source"])} if "source" in entry else entry for entry in entries
    ]
    if "evaluation" in settings:
        settings["evaluation"] = beside(settings["evaluation"])
    if isinstance(benchmarks := settings.get("decontaminate"), str | list):
        settings["decontaminate"] = [
            beside(name) for name in (benchmarks if isinstance(benchmarks, list) else [benchmarks])
        ]
    return settings


def _explain(error: ValidationError, spelled: Callable[[str], str]) -> str:
    problems = error.errors()
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    first = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
    key = next(part for part in reversed(first["loc"]) if isinstance(part, str))
    if first["type"] == "extra_forbidden":
        known = list(Source.model_fields if len(first["loc"]) > 1 else Plan.model_fields | Source.model_fields)
        return f"`{key}` is not an option here." + (did_you_mean(key, known) or f" Use {', '.join(known)}.")
    share = " It is a share: 0.1 for 10%." if key in ("held_out", "fraction", "min_overlap") else ""
    return (
        f"{spelled(key)} is {'missing' if first['type'] == 'missing' else repr(first['input'])}. {first['msg']}.{share}"
    )
