"""The pre-flight check: every mistake that can be found with no GPU, no Ray and no model weights, all at once.

`gather` collects the facts in a frozen `Plan`. A check reads the plan, changes nothing, and yields findings.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from nanoverl.check import (
    audit,
    choices,
    columns,
    cost,
    data,
    folder,
    gather,
    keeping,
    lengths,
    machine,
    model,
    options,
    paths,
    prompts,
    reward,
    sft,
    sizes,
    tools,
    vllm,
)
from nanoverl.check.findings import Findings, collecting, describe, of_level, raise_errors
from nanoverl.check.plan import Plan
from nanoverl.config import Composed
from nanoverl.config.environment import prepare_process, restoring_environment
from nanoverl.config.tree import is_sft
from nanoverl.driver import Driver, started_driver
from nanoverl.errors import Finding
from nanoverl.grading.code.runners import stop_sandboxes
from nanoverl.grading.workers import stop_workers
from nanoverl.plugin.driver import import_verl

RL, SFT, BOTH = {"rl"}, {"sft"}, {"rl", "sft"}
# Each check, the trainers that it is for, and the fact of the plan without which it has nothing to say.
CHECKS: tuple[tuple[Callable[[Plan], Findings], set[str], str], ...] = (
    (options.check_algorithm, RL, "config"),
    (options.check_skipping, RL, "config"),
    (options.check_engine, RL, "config"),
    (options.check_sampler, RL, "config"),
    (options.check_reference_refresh, RL, "config"),
    (options.check_checkpoint_options, BOTH, "config"),
    (options.check_with_verl, BOTH, "config"),
    (choices.check_choices, BOTH, "config"),
    (paths.check_paths, BOTH, "config"),
    (options.describe_shortcuts, RL, "config"),
    (sft.check_options, SFT, "config"),
    (sft.check_context, SFT, "model"),
    (sft.check_conversations, SFT, "conversations"),
    (sft.check_steps, SFT, "train_size"),
    (sizes.check_sizes, RL, "config"),
    (sizes.check_context, RL, "model"),
    (sizes.check_steps, RL, "train_size"),
    (vllm.check_rules, RL, "config"),
    (model.check_overrides, BOTH, "config"),
    (model.check_turn_end, RL, "model"),
    (model.check_fused_kernels, BOTH, "model"),
    (model.check_lora_targets, BOTH, "model"),
    (columns.check_columns, RL, "rows"),
    (columns.check_verls_scorers, RL, "rows"),
    (prompts.check_media, RL, "model"),
    (prompts.check_turns, RL, "prompt_of"),
    (tools.check_tools, RL, "prompt_of"),
    (data.check_wording, RL, "drawn"),
    (data.check_overlap, RL, "drawn"),
    (data.check_prompts, RL, "prompt_of"),
    (folder.check_start, BOTH, "config"),
    (keeping.check_best_metric, BOTH, "config"),
    (keeping.check_disk, BOTH, "model"),
    (cost.check_cost, BOTH, "model"),
    (folder.check_push, BOTH, "config"),
    (reward.check_terms, RL, "rubric"),
    (reward.check_rows, RL, "rubric"),
    (audit.check_audit, RL, "rubric"),
    (lengths.check_lengths, RL, "rubric"),
)


@contextlib.contextmanager
def cleared(composed: Composed, say: Callable[[str], None], details: bool) -> Iterator[tuple[Plan, Driver]]:
    """The check before training, which raises if it finds a mistake. It sets this process's variables.

    What needs verl is done in a process of its own, which the run then takes over, so that verl is imported once.
    """
    config = composed.config
    prepare_process(config)
    found = check_launch(composed, about_to_train=True)
    with contextlib.ExitStack() as stack:
        if not of_level("error", found):  # no downloads for a run that can't start here
            driver = stack.enter_context(started_driver())
            driver.begin(import_verl, config, driver.scratch)
            plan, of_inputs = driver.call(_check_and_tidy, gather.locate_data(config, found))
            found += of_inputs
        say(describe(found, details=details))
        raise_errors(found)
        yield plan, driver


def check_launch(composed: Composed, *, about_to_train: bool) -> list[Finding]:
    """The quick half: what composing found, and whether this machine can run the config."""
    return [*composed.findings, *machine.check_machine(composed.config, about_to_train)]


def check_inputs(composed: Composed) -> tuple[Plan, list[Finding]]:
    """The slow half, which fetches the data and the tokenizer. It imports verl, so `prepare_process` comes first."""
    found: list[Finding] = []
    plan, more = _check_located(gather.locate_data(composed.config, found))
    # What is wrong with a value that stands in for a refused one is not the user's doing.
    return plan, [each for each in found + more if not any(f"{key}=" in each.message for key in composed.refused)]


def _check_located(plan: Plan) -> tuple[Plan, list[Finding]]:
    found: list[Finding] = []
    with _silenced():  # verl and its libraries talk a lot as they load
        plan = gather.load_model(plan, found)
        with vllm.asking_vllm(plan) as vllms_answer:  # vLLM takes long to import, so it is asked beside the rest
            plan = gather.load_data(plan, found)
            for check, trainers, needed in CHECKS:
                if ("sft" if is_sft(plan.config) else "rl") in trainers and getattr(plan, needed) is not None:
                    with collecting(found):
                        found.extend(check(plan))
            found.extend(vllms_answer)
    return plan, found


def _check_and_tidy(plan: Plan) -> tuple[Plan, list[Finding]]:
    """Leaves the driver as it was, whatever the user's files did on import: it goes on to start Ray."""
    import ray

    with restoring_environment(), contextlib.chdir(Path.cwd()):
        plan, found = _check_located(plan)
    ray.shutdown()  # verl would take a Ray that is running for its own
    stop_workers()
    stop_sandboxes()
    return plan.without_inputs(), found


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Drop the output of this process and its children."""
    sys.stdout.flush()
    sys.stderr.flush()
    with open(os.devnull, "w") as null, os.fdopen(os.dup(1), "w") as out, os.fdopen(os.dup(2), "w") as err:
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)
        try:
            yield
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os.dup2(out.fileno(), 1)
            os.dup2(err.fileno(), 2)
