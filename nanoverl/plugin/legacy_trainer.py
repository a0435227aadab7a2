"""nanoverl's additions to `RayPPOTrainer` (`trainer.use_v1=false`), which verl has deprecated."""

from typing import Any

from verl import DataProto
from verl.trainer.ppo.ray_trainer import RayPPOTrainer

from nanoverl.plugin.records import RECORD, scored_rows
from nanoverl.plugin.saving import SafeSaves
from nanoverl.plugin.steps import RubricSteps
from nanoverl.rewards.summary import step_metrics

_REMEDY = "RayPPOTrainer can't leave a rollout out. Mend the cause, or use trainer.use_v1=true, which can."


class LegacyRubricTrainer(RubricSteps, SafeSaves, RayPPOTrainer):
    reviewed_step = 0

    def _create_dataloader(self, *args: Any) -> None:
        super()._create_dataloader(*args)
        self.apply_schedule()

    def _get_gen_batch(self, batch: DataProto) -> DataProto:
        if self.global_steps > self.updated_step:  # not for a validation
            self.before_step()
        return super()._get_gen_batch(batch)

    def before_step(self) -> None:
        if self.saved_step == self.updated_step:  # its loader has moved on, so a save now would skip a batch
            super().before_step()

    def metrics_so_far(self) -> dict[str, Any]:
        """Only nanoverl's own: verl's are local to its loop."""
        return self.reviewed

    # Its loop has no hook between advantages and updates, so the step is reviewed before whichever update is first.

    def _update_critic(self, batch: DataProto) -> DataProto:
        metrics = self._review(batch)
        return _with_metrics(super()._update_critic(batch), metrics)

    def _update_actor(self, batch: DataProto) -> DataProto:
        metrics = self._review(batch)
        return _with_metrics(super()._update_actor(batch), metrics)

    def _review(self, batch: DataProto) -> dict[str, float]:
        if self.reviewed_step == self.global_steps:
            return {}
        self.reviewed_step = self.global_steps
        tensors, metrics = batch.batch, {}
        if "rollout_log_probs" in tensors:
            metrics = self.check_sampler(
                *(tensors[key] for key in ("rollout_log_probs", "old_log_probs", "response_mask"))
            )
        if RECORD in batch.non_tensor_batch:
            rows = scored_rows(batch.non_tensor_batch["uid"], batch.non_tensor_batch[RECORD])
            self.stop_on_failures(rows, lost=0, allowed_share=0, remedy=_REMEDY)
            tensors["advantages"][sorted(self.rows_without_signal(rows))] = 0
            self.save_rollouts(rows, tensors["advantages"][:, 0].tolist())
            metrics |= step_metrics(rows)
        self.reviewed = metrics
        self.after_update()
        return metrics


def _with_metrics(output: DataProto, metrics: dict[str, float]) -> DataProto:
    output.meta_info["metrics"].update({name: [value] for name, value in metrics.items()})
    return output
