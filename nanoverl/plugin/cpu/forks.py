"""Starts Ray's workers as forks of a process that has already imported verl.

A run has eight workers, and each would spend some eight seconds and 0.4 GiB on the same imports. Ray starts
`fork_client.py` in a worker's place, which hands its arguments, environment and output over to the server here.
"""

import gc
import importlib
import itertools
import json
import os
import runpy
import signal
import socket
import sys
import traceback
from pathlib import Path

import numpy as np
from ray._private import ray_constants
from ray._private.runtime_env.context import RuntimeEnvContext, update_envs
from ray._private.workers import setup_worker

from nanoverl.plugin.cpu import fork_client
from nanoverl.plugin.cpu.prefix_tree import PLAIN_ATTENTION
from nanoverl.plugin.cpu.register import prepare_worker

_PRELOADED = ("trainer", "reward_manager", "agent_loop", "cpu.engine", "cpu.rollout")


def start_fork_server(folder: Path, with_vllm: bool) -> None:
    """For the Ray that this process will start. Call it before any thread has begun. `folder` must be private."""
    for name in _PRELOADED:
        importlib.import_module(f"nanoverl.plugin.{name}")
    if with_vllm:
        importlib.import_module("verl.workers.rollout.vllm_rollout.vllm_async_server")
    gc.freeze()  # or the collector of each fork writes to, and so copies, every page with an object on it
    with socket.socket(socket.AF_UNIX) as listener:
        # Through a descriptor, as the path of a socket may have only 107 bytes.
        address = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}/forks"
        listener.bind(address)
        listener.listen()
        if os.fork() == 0:
            try:
                _import_ahead()
                _serve(listener)
            finally:
                os._exit(1)
    os.environ[fork_client.ADDRESS] = address
    # Not the public `py_executable`: Ray would run its own script before that, and import itself there each time.
    ray_constants.SETUP_WORKER_FILENAME = fork_client.__file__


def _import_ahead() -> None:
    """What workers would import on first use, one after another. The server has time for it while Ray starts."""
    from transformers import AutoModelForImageTextToText

    models = [f"transformers.models.{name}.modeling_{name}" for name in PLAIN_ATTENTION]
    for name in (
        "pydantic.v1",
        "ray._private.workers.default_worker",
        "torch.distributed.checkpoint.state_dict",
        *models,
    ):
        importlib.import_module(name)
    AutoModelForImageTextToText._model_mapping.keys()  # as verl does for any model. It imports a hundred configs
    gc.freeze()


def _serve(listener: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # a zombie would look alive to Ray
    while True:
        client, _ = listener.accept()
        with client:  # the worker keeps its copy open, and so the client waits for as long as the worker lives
            if os.fork() == 0:
                listener.close()
                _become_worker(client)


def _become_worker(client: socket.socket) -> None:
    try:
        os.setsid()  # Ray may end a worker's whole process group
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for target, descriptor in enumerate(socket.recv_fds(client, 1, 3)[1]):
            os.dup2(descriptor, target)
            os.close(descriptor)
        arguments, variables, directory = json.loads(client.makefile().readline())
        os.environ.clear()
        os.environ.update(variables)
        setup, command = setup_worker.parser.parse_known_args(arguments)
        sys.argv = list(itertools.dropwhile(lambda word: word.startswith("-"), command))  # Python's own flags, as -s
        update_envs(RuntimeEnvContext.deserialize(setup.serialized_runtime_env_context or "{}").env_vars)
        os.chdir(directory)
        np.random.seed()
        gc.enable()
        prepare_worker()
        runpy.run_path(sys.argv[0], run_name="__main__")
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
