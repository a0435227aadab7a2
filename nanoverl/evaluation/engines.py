"""Where samples come from: a server, or a model that is loaded here."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from nanoverl.errors import InputError
from nanoverl.evaluation.folder import Record
from nanoverl.evaluation.settings import Settings
from nanoverl.generation.calls import TEXT_FORMATS
from nanoverl.generation.client import Client, served_model
from nanoverl.generation.engine import Generate, Messages
from nanoverl.generation.http import connect
from nanoverl.generation.models import locate_model, weights_digest
from nanoverl.generation.vllm_setup import why_not_on_cpu

log = logging.getLogger(__name__)

SERVER_PARALLEL, CPU_PARALLEL = 64, 16
CPU_BATCH_TOKENS = 8192  # short replies leave memory for a larger batch, which is faster


@dataclass(frozen=True)
class Engine:
    """`start` is the slow part, which a finished evaluation doesn't need."""

    identity: Record
    parallel: int
    start: Callable[[], contextlib.AbstractAsyncContextManager[Generate]]


@contextlib.asynccontextmanager
async def open_engine(
    settings: Settings, prompts: list[Messages], out: Path, needed: bool = True
) -> AsyncIterator[Engine | None]:
    """One that is not `needed` may be gone. If it is there, it is still asked who it is, as it may be another model."""
    if settings.temperature == 0 and settings.samples > 1 and needed:
        log.warning(f"At temperature 0, the {settings.samples} samples of a problem are alike. --samples 1 is enough.")
    if settings.model:
        yield _local_engine(settings, prompts, out)
    elif settings.url:
        async with connect(settings.url, settings.patience, wait=needed) as connection:
            if not (needed or await connection.is_ready()):
                log.info(f"{connection.url} does not answer. {out} has every sample, of the model that drew them.")
                yield None
                return
            model = await served_model(connection, settings.served_model)
            client = Client(connection, model, settings.decoding)
            identity = {"engine": "server", "model": model.name, "url": connection.url, "context": model.context}
            yield Engine(identity, SERVER_PARALLEL, lambda: contextlib.nullcontext(client.generate))
    else:
        yield None


def _local_engine(settings: Settings, prompts: list[Messages], out: Path) -> Engine:
    from nanoverl.config.device import count_gpus, cpu_has_bf16
    from nanoverl.generation.local import LocalModel, cpu_engine, vllm_engine  # a server's client needs no torch

    if settings.tools and settings.tool_format not in TEXT_FORMATS:
        raise InputError(
            f"only a server can read calls in the format {settings.tool_format}. Serve the model, and give --url"
        )
    path, spare = (
        locate_model(str(settings.model), weights=True),
        settings.toolbox.most_tokens if settings.toolbox else 0,
    )
    model = LocalModel(path, settings.decoding, settings.trust_remote_code, spare)
    model.prompt(prompts[0])  # a template's mistake shows before the weights load
    identity = {"model": model.path, "weights": weights_digest(Path(model.path)), "context": model.stated_context}
    gpus, each = count_gpus(), settings.tensor_parallel_size
    if each > max(gpus, 1):
        raise InputError(f"--tensor-parallel-size is {each}, and this machine has {gpus} GPUs")
    if gpus and not find_spec("vllm"):
        log.warning("vLLM is not installed, so this runs on the CPU. nanoverl's vllm extra adds it.")
        gpus = 0
    if not gpus and settings.cpu_sampler != "vllm":
        batch = min(max(CPU_BATCH_TOKENS // (settings.max_tokens + spare), CPU_PARALLEL), SERVER_PARALLEL)
        return Engine({"engine": "transformers", **identity}, batch, lambda: cpu_engine(model, cpu_has_bf16()))
    if not gpus and (reason := why_not_on_cpu()):
        raise InputError(f"--cpu-sampler is vllm, and {reason}")
    arguments = (model, prompts, gpus, each, settings.patience, out / "vllm.log")
    parallel = SERVER_PARALLEL * (gpus // each) or CPU_PARALLEL
    return Engine({"engine": "vllm", **identity}, parallel, lambda: vllm_engine(*arguments))
