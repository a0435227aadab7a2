"""Turn the `sandbox` option into a function that runs jobs, a bounded number at a time."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable

from nanoverl.errors import InputError, did_you_mean
from nanoverl.grading.code.isolation import start_sandbox
from nanoverl.grading.code.remote.e2b import run_on_e2b
from nanoverl.grading.code.remote.fusion import run_on_sandbox_fusion
from nanoverl.grading.code.remote.morph import run_on_morph
from nanoverl.grading.code.remote.piston import Fleet, run_on_piston
from nanoverl.grading.code.sandbox.client import Sandbox
from nanoverl.grading.code.sandbox.jobs import Job, Outcome, SandboxError, run_job
from nanoverl.net import shown_url

Runner = Callable[[Job], list[Outcome]]

LOCAL = {"local": ("landlock", "bubblewrap")} | {kind: (kind,) for kind in ("landlock", "bubblewrap", "unisolated")}
REMOTE_WORKERS = 8
MAX_LOCAL_WORKERS = 32

_runners: dict[tuple, Runner] = {}
os.register_at_fork(after_in_child=_runners.clear)


def runner_for(sandbox: str, workers: int | None) -> Runner:
    if workers is not None and (type(workers) is not int or workers < 1):
        raise InputError(f"sandbox_workers must be a whole number above 0, not {workers!r}")
    key = (str(sandbox), workers)
    return _runners.get(key) or _runners.setdefault(key, _build(*key))


def stop_sandboxes() -> None:
    """The idle ones, each of which ends with the last reference to it."""
    _runners.clear()


def _build(sandbox: str, workers: int | None) -> Runner:
    kind, _, detail = sandbox.partition(":")
    if sandbox in LOCAL:
        processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        # More workers than processors, so that a few sleeping programs don't hold up the rest.
        workers = workers or min(processors + 2, MAX_LOCAL_WORKERS)
        run = functools.partial(_run_locally, LOCAL[sandbox], [])
    elif sandbox.startswith(("http://", "https://")):
        run = functools.partial(run_on_sandbox_fusion, sandbox)
    elif kind == "piston":
        run = functools.partial(run_on_piston, Fleet(detail))
    elif kind in ("e2b", "morph"):
        run = functools.partial(run_on_e2b if kind == "e2b" else run_on_morph, detail or None)
    else:
        raise InputError(
            f"there is no sandbox {shown_url(sandbox)!r}.{did_you_mean(sandbox, [*LOCAL, 'e2b', 'morph', 'piston'])} "
            f"Give one of {', '.join(LOCAL)}, e2b[:TEMPLATE], morph[:SNAPSHOT], piston[:URL,URL], "
            "or the http:// URL of a SandboxFusion server"
        )
    slots = threading.Semaphore(workers or REMOTE_WORKERS)

    def run_in_turn(job: Job) -> list[Outcome]:
        with slots:
            return run(job)

    return run_in_turn


def _run_locally(kinds: tuple[str, ...], idle: list[Sandbox], job: Job, *, fresh: bool = False) -> list[Outcome]:
    sandbox = None
    with contextlib.suppress(IndexError):
        sandbox = None if fresh else idle.pop()
    sandbox = sandbox or _start(kinds)
    try:
        outcomes = run_job(job, sandbox.execute)
    except BaseException as error:
        sandbox.close()
        if fresh or not isinstance(error, SandboxError | OSError):
            raise
        return _run_locally(kinds, idle, job, fresh=True)  # something outside killed the server, or took its folder
    idle.append(sandbox)
    return outcomes


def _start(kinds: tuple[str, ...]) -> Sandbox:
    reasons = []
    for kind in kinds:
        try:
            return start_sandbox(kind)
        except SandboxError as error:
            reasons.append(f"{kind}: {error}")
    raise SandboxError(
        f"programs can't be isolated on this machine ({'; '.join(reasons)}). Install libseccomp and bubblewrap, set "
        "the option sandbox to a remote runner, or set it to unisolated to let programs use your files and network"
    )
