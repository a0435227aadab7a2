import pytest

from nanoverl.launch.causes import cause_of

EARLIER = "(EngineCore pid=5) ERROR 01-01 [core.py:1] KeyError: 'of an earlier start'\n"
ENGINE = (
    "(vLLMHttpServer pid=7) (Worker pid=8) ERROR 01-01 [multiproc_executor.py:9] Traceback (most recent call last):\n"
    "(vLLMHttpServer pid=7) (Worker pid=8) ERROR 01-01 [multiproc_executor.py:9] torch.OutOfMemoryError: CUDA\n"
    "(vLLMHttpServer pid=7) (EngineCore pid=9) ERROR 01-01 [core.py:1] RuntimeError: Worker failed\n"
)
LOST = "(AgentLoopWorkerTQ pid=3) Error in _run_prompt\n(AgentLoopWorkerTQ pid=3) {}\n"


@pytest.mark.parametrize(
    ("error", "log", "cause"),
    [
        ("no room", ENGINE, "RuntimeError: no room"),
        ("Engine core initialization failed", ENGINE, "vLLM's engine died: torch.OutOfMemoryError: CUDA"),
        ("Engine core initialization failed", "", "RuntimeError: Engine core initialization failed"),
        ("no materializable trajectories", LOST.format("KeyError: 1"), "every rollout of the step failed: KeyError: 1"),
        (
            "no materializable trajectories",
            ENGINE + LOST.format("vllm.EngineDeadError: see above"),
            "vLLM's engine died: torch.OutOfMemoryError: CUDA",
        ),
    ],
)
def test_the_first_cause_of_this_start_is_told(tmp_path, error, log, cause):
    (tmp_path / "log").write_text(EARLIER + log)
    assert cause_of(RuntimeError(error), tmp_path / "log", len(EARLIER)) == cause
