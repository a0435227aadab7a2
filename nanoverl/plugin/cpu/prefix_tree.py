"""A micro-batch as one sequence, in which each distinct beginning of a rollout stands once.

The samples of a group share their prompt, and often their first words. Each token attends to its ancestors alone, so
its values are those that it would have in a row of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

MAX_NODES = 2048  # beyond this, attention over the whole tree costs more than the sharing saves
PLAIN_ATTENTION = ("llama", "qwen2", "qwen3")  # these take their mask and their positions as given


@dataclass(frozen=True)
class PrefixTree:
    model_inputs: dict[str, torch.Tensor]
    tokens: int  # in all rows, laid end to end
    # For each response token:
    places: torch.Tensor  # the place of the token before it, among `tokens`
    logit_rows: torch.Tensor  # the row of logits that predicts it
    labels: torch.Tensor

    def token_values(self, logits: torch.Tensor, temperature: float, with_entropy: bool) -> dict[str, torch.Tensor]:
        """In verl's layout, with 0 for the prompts, which no loss reads."""
        log_probs = (logits if temperature == 1 else logits.float() / temperature).log_softmax(1, dtype=torch.float32)
        values = {"log_probs": log_probs[self.logit_rows, self.labels]}
        if with_entropy:
            values["entropy"] = -(log_probs.exp() * log_probs).sum(dim=1)[self.logit_rows]
        return {name: each.new_zeros(self.tokens).index_put((self.places,), each) for name, each in values.items()}


def fits_model(config: Any) -> bool:
    windowed = "sliding_attention" in (getattr(config, "layer_types", None) or ())
    return config.model_type in PLAIN_ATTENTION and not windowed and not config.attention_dropout


def build_tree(rows: Sequence[Sequence[int]], response_lengths: Sequence[int]) -> PrefixTree | None:
    """None if it would be too large."""
    nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> node
    paths, start = [], 0
    places: list[int] = []
    predictors: list[int] = []
    labels: list[int] = []
    for row, length in zip(rows, response_lengths, strict=True):
        path: list[int] = []
        for token in row[:-1]:  # nothing is predicted from the last
            path.append(nodes.setdefault((path[-1] if path else -1, token), len(nodes)))
        if len(nodes) > MAX_NODES:
            return None
        first = len(path) - length
        paths.append(torch.tensor(path))
        places += range(start + first, start + len(path))
        predictors += path[first:]
        labels += row[first + 1 :]
        start += len(row)

    mask = torch.full((len(nodes), len(nodes)), torch.finfo(torch.bfloat16).min)
    positions = torch.zeros(len(nodes), dtype=torch.long)
    for each in paths:
        seen, seeing = torch.triu_indices(len(each), len(each))
        mask[each[seeing], each[seen]] = 0
        positions[each] = torch.arange(len(each))
    kept, logit_rows = torch.tensor(predictors).unique(return_inverse=True)
    inputs = {
        "input_ids": torch.tensor([[token for _, token in nodes]]),
        "position_ids": positions[None],
        "attention_mask": mask[None, None],
        "logits_to_keep": kept,
    }
    return PrefixTree(inputs, start, torch.tensor(places), logit_rows, torch.tensor(labels))
