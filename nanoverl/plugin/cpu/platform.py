"""Presents the processor to verl as one more kind of accelerator."""

import contextlib
import resource
from typing import Any

import psutil
import torch
from verl.plugin.platform import PlatformBase, PlatformRegistry


def _ignore(*_: Any, **__: Any) -> None:
    """For what has no meaning without an accelerator."""


def _resident_bytes(*_: Any) -> int:
    return psutil.Process().memory_info().rss


def _peak_bytes(*_: Any) -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class _DeviceModule:
    """`torch.cpu`, and the parts of `torch.cuda` that verl calls on any device."""

    empty_cache = reset_peak_memory_stats = staticmethod(_ignore)
    memory_allocated = memory_reserved = staticmethod(_resident_bytes)
    max_memory_allocated = max_memory_reserved = staticmethod(_peak_bytes)
    get_rng_state = staticmethod(torch.get_rng_state)
    set_rng_state = staticmethod(torch.set_rng_state)

    def get_device_name(self, *_: Any) -> str:
        return "CPU"

    def mem_get_info(self, *_: Any) -> tuple[int, int]:
        memory = psutil.virtual_memory()
        return memory.available, memory.total

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.cpu, name)


def _always(value: Any) -> Any:
    return staticmethod(lambda *_, **__: value)


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformBase):
    device_name = "cpu"
    vendor_name = "cpu"
    device_module = _DeviceModule()

    is_available = _always(True)
    is_platform_available = _always(False)  # chosen by VERL_PLATFORM, never by detection
    is_ipc_supported = _always(False)
    current_device = _always("cpu")  # it ends up in Tensor.to(), where a number would mean a GPU
    device_count = _always(1)
    get_device_capability = _always((None, None))
    communication_backend_name = _always("gloo")
    # verl counts only Ray's GPU and NPU resources, so each rank holds a logical GPU.
    ray_resource_name = _always("GPU")
    visible_devices_envvar = _always("CUDA_VISIBLE_DEVICES")
    ray_noset_envvars = _always([])
    nvtx_range = _always(contextlib.nullcontext())

    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)
    set_device = synchronize = empty_cache = set_allocator_settings = staticmethod(_ignore)
    profiler_start = profiler_stop = cudart = staticmethod(_ignore)
