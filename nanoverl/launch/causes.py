"""Why a run failed, where verl's error only points to the log."""

import re
from pathlib import Path

from nanoverl.errors import root_cause

_VLLM_DIED = re.compile(r"EngineDeadError|EngineCore encountered|Engine core initialization failed")
_IN_WORKER = re.compile(r"\) ([\w.]*(?:Error|Exception)\b.*)")
_IN_VLLM = re.compile(r"\((?:Worker|EngineCore)\w* pid=\d+\).* ERROR .*?\] ([\w.]*(?:Error|Exception)\b.*)")


def cause_of(error: Exception, log: Path, start: int) -> str:
    """`start` is where this sitting's part of the log begins."""
    cause = root_cause(error)
    is_lost = "no materializable trajectories" in cause  # V1 only logs why it lost each rollout
    if not (is_lost or _VLLM_DIED.search(cause)):
        return cause
    text = log.read_bytes()[start:].decode(errors="replace")
    if is_lost and (lost := _IN_WORKER.search(text.rpartition("Error in _run_prompt")[2])):
        cause = f"every rollout of the step failed: {lost[1]}"
    if _VLLM_DIED.search(cause) and (first := _IN_VLLM.search(text)):  # the later ones follow from it
        cause = f"vLLM's engine died: {first[1]}"
    return cause
