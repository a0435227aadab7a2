"""verl's V1 trainer waits for rollouts for ever, also when the worker that was making them has died."""

import time
from collections.abc import Callable
from typing import Any

import ray

from nanoverl.errors import RunError, one_line

CHECK_SECONDS = 5


def watch_workers(buffer: Any, workers: Callable[[], list]) -> None:
    """Make the replay buffer, while it waits, raise if one of `workers` is dead."""
    wait, due = buffer._wait_for_next_poll, 0.0
    pings: list = []

    def wait_and_check(*args: Any) -> Any:
        nonlocal due, pings
        if time.monotonic() > due:
            answered, pings = ray.wait(pings, num_returns=len(pings), timeout=0) if pings else ([], [])
            try:
                ray.get(answered)
            except ray.exceptions.ActorDiedError as error:
                raise RunError(f"an agent loop worker died: {one_line(error)}") from None
            except ray.exceptions.ActorUnavailableError:
                pass  # it may come back
            pings = pings or [worker.__ray_ready__.remote() for worker in workers()]
            due = time.monotonic() + CHECK_SECONDS
        return wait(*args)

    buffer._wait_for_next_poll = wait_and_check
