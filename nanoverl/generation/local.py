"""Samples from a model folder: through a vLLM server of its own, or with transformers on a CPU.

Both get token ids and return token ids, as in training.
"""

import asyncio
import contextlib
import logging
import os
import sys
import threading
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from nanoverl.errors import InputError, RunError, one_line
from nanoverl.generation.client import sampling_fields
from nanoverl.generation.dialects import finished_choice, is_cut_off
from nanoverl.generation.engine import (
    PLAIN,
    Ask,
    Decoding,
    Generate,
    Messages,
    PromptRefused,
    Reply,
    opens_reasoning,
    renderer,
)
from nanoverl.generation.http import Patience, connect
from nanoverl.generation.sampler import Sampling, sample
from nanoverl.generation.text import end_token_ids, ends_at_stop, response_text
from nanoverl.generation.tokenizer_faults import text_fault, unending_turn
from nanoverl.generation.vllm_setup import VLLM_DEFAULTS
from nanoverl.guardian import guarded
from nanoverl.net import ON_LOOPBACK, free_port, listens

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.05  # for a batch's requests to come in


@dataclass(frozen=True)
class Prompt:
    ids: tuple[int, ...]
    max_tokens: int
    in_reasoning: bool
    stop: tuple[str, ...]


class LocalModel:
    """A model's tokenizer and context length. Its weights load only in an engine."""

    def __init__(self, path: str, decoding: Decoding, trust_remote_code: bool, spare: int = 0):
        self.spare = spare  # the most tokens that tools add to a conversation
        self.path, self.decoding, self.trust_remote_code = path, decoding, trust_remote_code
        try:
            config = AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code).get_text_config()
            self.tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=trust_remote_code)
            has_own = Path(path, "generation_config.json").is_file()
            generation = GenerationConfig.from_pretrained(path) if has_own else config
        except (OSError, ValueError) as error:
            raise InputError(f"can't load the model in {path}: {one_line(error)}") from None
        self.end_ids = end_token_ids(self.tokenizer, generation)
        turn_fault = unending_turn(self.tokenizer, self.end_ids, decoding.template, decoding.template_kwargs)
        for warning in filter(None, (text_fault(self.tokenizer), turn_fault)):
            log.warning(warning)
        self.stored_dtype = config.dtype
        self.stated_context: int | None = getattr(config, "max_position_embeddings", None)
        self.context = self.stated_context or sys.maxsize
        self._render = renderer(decoding, self.tokenizer)

    def prompt(self, messages: Messages, ask: Ask = PLAIN) -> Prompt:
        text = self._render(messages, ask)
        ids = tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))
        limit = min(ask.max_tokens or self.decoding.max_tokens, self.context - len(ids))
        return Prompt(ids, limit, opens_reasoning(text), self.decoding.stop + ask.stop)

    def fitting_prompt(self, messages: Messages, ask: Ask) -> Prompt:
        if (prompt := self.prompt(messages, ask)).max_tokens < 1:
            raise PromptRefused(
                f"a prompt of {len(prompt.ids)} tokens fills the model's context of {self.context}", True
            )
        return prompt

    def reply(self, prompt: Prompt, ids: list[int], truncated: bool) -> Reply:
        text = response_text(self.tokenizer, ids, self.decoding.stop)
        return Reply(text, len(ids), truncated, prompt.in_reasoning, self.stated_context, prompt.max_tokens)


@contextlib.asynccontextmanager
async def cpu_engine(model: LocalModel, has_bf16: bool) -> AsyncIterator[Generate]:
    """The requests that are waiting form one batch. Weights that are stored more finely than bf16 are never rounded."""
    dtype = torch.bfloat16 if has_bf16 and model.stored_dtype == torch.bfloat16 else torch.float32
    network = AutoModelForCausalLM.from_pretrained(model.path, dtype=dtype, trust_remote_code=model.trust_remote_code)
    end_ids, decoding = model.end_ids, model.decoding
    waiting: list[tuple[Prompt, int, list[int]]] = []
    decoding_now, closed = asyncio.Lock(), threading.Event()

    def stop_if_closed(*_: Any) -> None:
        if closed.is_set():  # a thread can't be cancelled, and Ctrl-C should not wait for the batch
            raise RunError("the evaluation was stopped")

    def decode(batch: list[tuple[Prompt, int, list[int]]]) -> None:
        prompts, seeds, outputs = zip(*batch, strict=True)
        ids, limits = [prompt.ids for prompt in prompts], [prompt.max_tokens for prompt in prompts]
        sampling = Sampling(max(limits), decoding.temperature, decoding.top_p, decoding.top_k or -1, prompts[0].stop)
        completions = sample(network, model.tokenizer, ids, seeds, sampling, end_ids, limits)
        for output, completion in zip(outputs, completions, strict=True):
            output.extend(completion.token_ids)

    async def generate(messages: Messages, seed: int, ask: Ask = PLAIN) -> Reply:
        prompt, ids = model.fitting_prompt(messages, ask), list[int]()
        waiting.append((prompt, seed, ids))
        async with decoding_now:
            if not ids:  # else an earlier request has taken this one into its batch
                await asyncio.sleep(_GATHER_SECONDS)
                batch = waiting.copy()
                waiting.clear()
                await asyncio.to_thread(decode, batch)
        return model.reply(prompt, ids, not (ids[-1] in end_ids or ends_at_stop(model.tokenizer, ids, prompt.stop)))

    network.register_forward_pre_hook(stop_if_closed)
    try:
        yield generate
    finally:
        closed.set()


@contextlib.asynccontextmanager
async def vllm_engine(
    model: LocalModel, prompts: Iterable[Messages], gpus: int, gpus_each: int, patience: Patience, log: Path
) -> AsyncIterator[Generate]:
    """With no GPUs it computes in fp32."""
    # vLLM refuses to start unless its cache holds a whole context, so it gets no more than these prompts can use.
    context = min(
        model.context, max(len(model.prompt(each).ids) for each in prompts) + model.decoding.max_tokens + model.spare
    )
    arguments = [model.path, "--served-model-name=model", f"--max-model-len={context}"]
    arguments += [f"--data-parallel-size={gpus // gpus_each or 1}", f"--tensor-parallel-size={gpus_each}"]
    arguments += [] if gpus else ["--dtype=float32"]
    arguments += ["--generation-config=vllm"]  # or the model's own top-k and length limit would apply unseen
    arguments += ["--trust-remote-code"] * model.trust_remote_code
    fields = {"model": "model", "return_token_ids": True, **sampling_fields(model.decoding)}

    async with _vllm_server(arguments, log) as url, connect(url, patience) as connection:

        async def generate(messages: Messages, seed: int, ask: Ask = PLAIN) -> Reply:
            prompt = model.fitting_prompt(messages, ask)

            def read(answer: dict[str, Any]) -> Reply:
                choice = finished_choice(answer)
                return model.reply(prompt, choice["token_ids"], is_cut_off(choice))

            body = fields | {"prompt": prompt.ids, "max_tokens": prompt.max_tokens, "seed": seed}
            body |= {"stop": prompt.stop} if ask.stop else {}
            return await connection.request("/completions", body, read)

        yield generate


@contextlib.asynccontextmanager
async def _vllm_server(arguments: list[str], log: Path) -> AsyncIterator[str]:
    host, port = "127.0.0.1", free_port("127.0.0.1")
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.cli.main",
        "serve",
        *arguments,
        f"--host={host}",
        f"--port={port}",
    ]
    variables = VLLM_DEFAULTS | ON_LOOPBACK | dict(os.environ)
    variables.pop("VLLM_API_KEY", None)
    with log.open("ab") as output, guarded(command, stdout=output, stderr=output, env=variables) as server:
        while not listens(host, port):  # vLLM listens only once the model has loaded
            if server.poll() is not None:
                last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
                raise RunError(f"vLLM did not start:\n{last_lines}\nIts full log is {log}")
            await asyncio.sleep(0.2)
        yield f"http://{host}:{port}"
