"""What happens around a step of the V1 trainer: stops, saves, and new weights for reference and servers."""

import time
from typing import Any

import ray
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.utils import Role
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.utils.debug import marked_timer

from nanoverl.config.servers import uses_servers
from nanoverl.errors import RunError, root_cause
from nanoverl.plugin.reference import RefreshingWorker
from nanoverl.plugin.saving import SafeSaves


class Lifecycle(SafeSaves, PPOTrainer):
    server_client: Any = None
    asleep = False

    def _setup(self) -> None:
        if uses_servers(self.config):
            from nanoverl.plugin.remote import start_client

            self.server_client = start_client(self.config)
        super()._setup()

    def _init_resource_pool_mgr(self) -> None:
        super()._init_resource_pool_mgr()
        if self.config.nanoverl.reference_refresh.every:
            self.role_worker_mapping[Role.ActorRolloutRef] = ray.remote(RefreshingWorker)

    def on_init_end(self) -> None:
        super().on_init_end()
        if self.server_client:
            ray.get(self.server_client.load.remote(self.global_steps))

    def on_step_begin(self) -> None:
        self.before_step()
        self.asleep = False
        super().on_step_begin()

    def on_sample_end(self) -> None:
        super().on_sample_end()
        self.asleep = self.trainer_mode == "sync"

    def step(self, metrics: dict, timing_raw: dict) -> KVBatchMeta:
        started, refresh = time.monotonic(), self.config.nanoverl.reference_refresh
        unsaved = self.trainer_mode == "sync" and self.saved_step != self.updated_step
        position = self.train_dataloader.state_dict() if unsaved else None
        try:
            batch = super().step(metrics, timing_raw)
        except RunError as error:  # nanoverl's own checks, which all come before the update
            if not (unsaved and self.asleep):
                raise
            self.train_dataloader.load_state_dict(position)
            raise self._saved_before(error, {}) from error
        if refresh.every and self.global_steps % refresh.every == 0:
            self.actor_rollout_wg.refresh_reference(refresh.alpha)
        self.last_step = batch, metrics, timing_raw | {"step": time.monotonic() - started}
        self.after_update()
        return batch

    def on_step_end(self) -> None:
        super().on_step_end()
        if self.server_client:
            try:
                with marked_timer("update_weights", self.timing_raw):
                    ray.get(self.server_client.load.remote(self.global_steps))
            except ray.exceptions.RayError as error:
                raise self._saved_before(error, self.metrics_so_far()) from error

    def _saved_before(self, error: Exception, metrics: dict[str, Any]) -> RunError:
        self.save_last_update(metrics)
        return RunError(f"{root_cause(error)}\nStep {self.saved_step} is saved, and the same command resumes.")

    def metrics_so_far(self) -> dict[str, Any]:
        batch, metrics, timing = self.last_step
        row = {name: value for name, value in metrics.items() if not isinstance(value, dict)}
        self._compute_metrics(batch, row, timing, self.global_steps, (self.global_steps - 1) // self.steps_per_epoch)
        return row
