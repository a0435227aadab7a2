"""What vLLM's server is to a GPU run. It is as strict, so that a mistake which would break that run breaks this one."""

import asyncio
import contextlib
import ctypes
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.initialization import no_init_weights
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.rollout.replica import TokenOutput

from nanoverl.generation.sampler import Completion, Sampling, sample
from nanoverl.generation.text import end_token_ids

# Requests come one at a time, and a pause ends a batch. Rounding depends on the batch, so for a repeatable run the
# server is told how many will come, and then waits far longer for them.
QUIET_SECONDS, PATIENT_SECONDS = 0.1, 10


@dataclass(frozen=True)
class _Request:
    prompt: tuple[int, ...]
    seed: str
    limit: int
    result: asyncio.Future


class CpuServer:
    def __init__(self, config: Any, model_config: Any):
        model_config = omega_conf_to_dataclass(model_config)
        self.config, self.tokenizer = config, model_config.tokenizer
        self.context = config.max_model_len or model_config.hf_config.max_position_embeddings
        self.end_ids = end_token_ids(self.tokenizer, model_config.generation_config)
        # Like vLLM with load_format=dummy, it has no weights but those that the trainer sends.
        with no_init_weights():  # drawing them at random takes seconds
            self.model = AutoModelForCausalLM.from_config(
                model_config.hf_config,
                dtype=PrecisionType.to_dtype(config.dtype),
                trust_remote_code=model_config.trust_remote_code,
            ).eval()
        self.model.requires_grad_(False)
        self._drop_weights()
        self.version: int | None = None
        self.asleep = True
        self.drawn: Counter = Counter()
        self.waiting: dict[Sampling, list[_Request]] = {}
        self.decoding: asyncio.Task | None = None
        self.arrival, self.unpaused = asyncio.Event(), asyncio.Event()
        self.unpaused.set()
        self.expected: int | None = None
        self.validating = False

    async def expect(self, requests: int, validating: bool) -> None:
        self.expected, self.validating = (self.expected or 0) + requests, validating

    async def sleep(self) -> None:
        self.asleep = bool(self.config.free_cache_engine)
        if self.asleep:
            self._drop_weights()

    def _drop_weights(self) -> None:
        """The next ones then take their place in Ray's shared memory, and the update has the memory of the cache."""
        shapes = {name: weight.to("meta") for name, weight in self.model.state_dict().items()}
        self.model.load_state_dict(shapes, assign=True)
        ctypes.CDLL(None).malloc_trim(0)

    async def wake_up(self) -> None:
        self.asleep = False

    async def abort_all_requests(self, reject_request: bool = False) -> dict[str, Any]:
        """For `colocate_async`. Unlike vLLM it finishes the requests that it has. Later ones wait, as they do there."""
        self.unpaused.clear()
        if self.decoding:
            await self.decoding
        return {"aborted_count": 0, "request_ids": []}

    async def resume_generation(self) -> None:
        self.unpaused.set()

    async def load_weights(self, weights: dict[str, torch.Tensor], version: int | None) -> None:
        tied = {name: weights[source] for name, source in self.model.all_tied_weights_keys.items()}
        self.model.load_state_dict(tied | weights, strict=True, assign=True)  # they are read where Ray has put them
        self.version = version
        self.drawn.clear()

    async def generate(
        self, request_id: str, prompt_ids: list[int], sampling_params: dict[str, Any], **media: Any
    ) -> TokenOutput:
        if self.expected:
            self.expected -= 1
        await self.unpaused.wait()
        self.arrival.set()
        if self.asleep:
            raise RuntimeError("the sampler was asked to generate while asleep, when vLLM has no weights")
        if self.model.device.type == "meta":
            raise RuntimeError("the sampler was woken without being sent any weights")
        if any(media.values()):
            raise ValueError("the CPU sampler takes text only")
        params = dict(sampling_params)
        with_log_probs, seed = params.pop("logprobs", False), params.pop("seed", None)
        sampling, prompt = self._sampling(params, len(prompt_ids)), tuple(prompt_ids)
        # The samples of a prompt are the same whatever the order in which their requests arrive.
        self.drawn[self.validating, prompt] += 1
        if seed is None:
            seed = (self.config.seed, int(self.validating), self.version, self.drawn[self.validating, prompt], prompt)
        request = _Request(prompt, repr(seed), sampling.max_tokens, asyncio.get_running_loop().create_future())
        self.waiting.setdefault(replace(sampling, max_tokens=1), []).append(request)  # later turns differ in that alone
        if self.decoding is None or self.decoding.done():
            self.decoding = asyncio.create_task(self._decode_waiting())
        completion: Completion = await request.result
        return TokenOutput(
            token_ids=completion.token_ids,
            log_probs=completion.log_probs if with_log_probs else None,
            stop_reason="completed",  # as from verl's vLLM server, also at the length limit
            extra_fields={"global_steps": self.version},
        )

    def _sampling(self, params: dict[str, Any], prompt_tokens: int) -> Sampling:
        """An unknown key raises here, as it does in vLLM's `SamplingParams`."""
        if prompt_tokens >= self.context:
            raise ValueError(f"a prompt of {prompt_tokens} tokens fills the model's context of {self.context}")
        if params.pop("repetition_penalty", 1.0) != 1.0:
            raise ValueError("the CPU sampler has no repetition penalty")
        limit = params.pop("max_tokens", None) or params.pop("max_new_tokens", None) or self.config.response_length
        stop = params.pop("stop", None) or []
        if not isinstance(stop, list | str):
            raise TypeError(f"stop must be a string or a plain list, not {type(stop).__name__}")
        params.setdefault("ignore_eos", self.config.ignore_eos)
        stop = (stop,) if isinstance(stop, str) else tuple(stop)
        return Sampling(max_tokens=min(limit, self.context - prompt_tokens), stop=stop, **params)

    async def _decode_waiting(self) -> None:
        while self.waiting:
            await self._batch_complete()
            sampling = next(iter(self.waiting))
            requests = sorted(self.waiting.pop(sampling), key=lambda each: (len(each.prompt), each.prompt, each.seed))
            for start in range(0, len(requests), self.config.max_num_seqs):
                await self._decode(requests[start : start + self.config.max_num_seqs], sampling)

    async def _batch_complete(self) -> None:
        with contextlib.suppress(TimeoutError):
            while self.expected != 0:
                self.arrival.clear()
                await asyncio.wait_for(self.arrival.wait(), PATIENT_SECONDS if self.expected else QUIET_SECONDS)
        self.expected = None

    async def _decode(self, batch: list[_Request], sampling: Sampling) -> None:
        prompts, seeds, limits = zip(*((each.prompt, each.seed, each.limit) for each in batch), strict=True)
        try:
            done = await asyncio.to_thread(
                sample, self.model, self.tokenizer, prompts, seeds, sampling, self.end_ids, limits
            )
        except Exception as error:
            for request in batch:
                request.result.set_exception(error)
        else:
            for request, completion in zip(batch, done, strict=True):
                request.result.set_result(completion)
