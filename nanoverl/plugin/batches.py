"""Reading and writing the V1 trainer's batches, which are lists of keys into TransferQueue."""

from collections.abc import Iterable
from typing import Any

import torch
import transfer_queue as tq
from tensordict import TensorDict
from transfer_queue import KVBatchMeta


def subset(batch: KVBatchMeta, keys: Iterable[str]) -> KVBatchMeta:
    """In the batch's own order."""
    wanted = set(keys)
    tags = {key: tag for key, tag in zip(batch.keys, batch.tags, strict=True) if key in wanted}
    return KVBatchMeta(keys=list(tags), tags=list(tags.values()), partition_id=batch.partition_id)


def read(batch: KVBatchMeta, *fields: str) -> dict[str, list[Any]]:
    data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=list(fields))
    return {field: list(data[field].unbind() if torch.is_tensor(data[field]) else data[field]) for field in fields}


def write(batch: KVBatchMeta, **fields: list[torch.Tensor]) -> KVBatchMeta:
    jagged = {name: torch.nested.as_nested_tensor(rows, layout=torch.jagged) for name, rows in fields.items()}
    return tq.kv_batch_put(batch.keys, batch.partition_id, fields=TensorDict(jagged, batch_size=len(batch)))
