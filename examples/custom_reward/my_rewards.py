from nanoverl import Rollout, Verdict


def brevity(rollout: Rollout, verdict: Verdict | None, *, limit: int = 4096) -> float:
    """Pays a right answer for being short. Paying wrong ones too would teach the model to say nothing."""
    return max(1 - len(rollout.response) / limit, 0.0) if verdict and verdict.correct else 0.0
