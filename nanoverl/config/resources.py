"""The logical Ray resources that verl asks for. They are bookkeeping, and need not match the real cores."""

from omegaconf import DictConfig

CPUS_PER_RANK = 3


def ray_cpus(config: DictConfig) -> int:
    """For the training ranks and, under V1, TransferQueue's controller and storage units."""
    queue = 0
    if config.trainer.get("use_v1"):
        queue = 1 + config.transfer_queue.backend.SimpleStorage.num_data_storage_units
    return CPUS_PER_RANK * config.trainer.n_gpus_per_node * config.trainer.nnodes + queue
