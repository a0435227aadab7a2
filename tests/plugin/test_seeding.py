"""What `nanoverl.seed` does where no CPU run goes. test_sweeps.py has whole runs."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from run_tools import A

from nanoverl.config import compose
from nanoverl.config.environment import worker_variables
from nanoverl.plugin.seeding import request_seed, same_subsets

pytestmark = pytest.mark.slow


def test_a_gpu_runs_training_worker_is_seeded_by_importing_verl():
    variables = worker_variables(compose("justrl", ["nanoverl.seed=77"]).config) | {"WG_BACKEND": "ray"}
    clean = {name: value for name, value in os.environ.items() if not name.startswith("VERL_")}
    command = [sys.executable, "-c", "import torch, verl; print(torch.initial_seed())"]
    assert subprocess.check_output(command, env=clean | variables, text=True).split()[-1] == "77"


def test_each_sample_for_sglang_has_a_seed_of_its_own():
    def drawn(*overrides):
        config = compose("justrl", overrides).config
        rows = [{"global_steps": s, "index": i, "session_id": n} for s in (1, 2) for i in (0, 1) for n in range(4)]
        return [request_seed(config, row).get("sampling_seed") for row in rows]

    remote = "nanoverl.servers.urls=[http://127.0.0.1:1]"
    one, two = drawn(remote, "nanoverl.seed=1"), drawn(f"{A}.rollout.name=sglang", "nanoverl.seed=2")
    assert one == drawn(remote, "nanoverl.seed=1") and len({*one, *two}) == 32
    assert {*drawn(remote), *drawn("nanoverl.seed=1")} == {None}


def test_every_seed_reads_the_same_rows_and_orders_them_its_own_way():
    config = compose("justrl", ["nanoverl.seed=7", "data.val_max_samples=10"]).config
    module = SimpleNamespace(create_rl_dataset=lambda data: data.seed)
    with same_subsets(config, module):
        assert (module.create_rl_dataset(config.data), config.data.seed) == (42, 7)
