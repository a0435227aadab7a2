"""nanoverl against `python -m verl.trainer.main_ppo`, with verl's own config, trainer, agent loop and reward manager.

Both use verl's forward pass. They share only the CPU platform and the sampler, whose seeds give the same rollouts.
"""

import json
import sys

import pytest
from quiz import RESPONSES, problems
from run_tools import NANOVERL, NO_SHORTCUTS, A, checkpoint_gradients, checkpoint_weights, launch, prepared, small
from tiny_model import build_tiny_model, teach

from nanoverl.launch.ray_options import ray_home

pytestmark = [pytest.mark.slow, pytest.mark.full, pytest.mark.trains]

MODES = ["flat", "plain"] * 4 + ["flat"] * 4  # half the groups are flat in steps 1 and 2, and all in step 3
SHARED = [
    "algorithm.adv_estimator=grpo",
    "data.shuffle=false",
    "data.max_prompt_length=40",
    "reward.custom_reward_function.path=pkg://probes",
    "reward.custom_reward_function.name=boxes_the_gold",
    f"{A}.model.external_lib=verls_forward",
    f"{A}.actor.use_dynamic_bsz=true",
    f"{A}.actor.ppo_max_token_len_per_gpu=128",
    f"{A}.actor.optim.lr=1e-4",
    f"{A}.rollout.dtype=float32",
    "trainer.n_gpus_per_node=2",
    "trainer.total_training_steps=3",
    "trainer.save_freq=1",
    "trainer.val_before_train=false",
]
STOCK_ON_A_CPU = [
    f"+{A}.model.override_config.attn_implementation=sdpa",
    f"{A}.actor.strategy=fsdp2",
    f"{A}.actor.fsdp_config.use_torch_compile=false",
    f"+{A}.actor.fsdp_config.mixed_precision.param_dtype=fp32",
    f"{A}.rollout.name=transformers",
    f"{A}.rollout.tensor_model_parallel_size=1",
    f"{A}.rollout.agent.num_workers=1",
    "reward.num_workers=1",
    "transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
    "data.dataloader_num_workers=0",
    "trainer.logger=[file]",
    "trainer.rollout_data_dir=rollouts",
    "ray_kwargs.ray_init.num_cpus=12",
    "+ray_kwargs.ray_init.num_gpus=2",
    "+ray_kwargs.ray_init.include_dashboard=false",
]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """The model and the shared settings. Stock verl can't roll out the model that other tests use."""
    folder, rows = tmp_path_factory.mktemp("start"), problems(MODES)
    model = teach(build_tiny_model(folder / "model", "qwen_instruct"), [row["problem"] for row in rows], RESPONSES)
    files = prepared(folder, "quiz", rows), prepared(folder, "exam", problems(["plain"], "Examples"))
    return model, [*small(model, *files), *SHARED]


@pytest.fixture(scope="module")
def stock(tmp_path_factory, start):
    folder = tmp_path_factory.mktemp("stock")
    variables = ray_home(folder) | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    variables |= {"RAY_ADDRESS": "local", "RAY_enable_worker_prestart": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "DIST_INIT_METHOD": f"file://{folder}/store"}
    variables |= {"VERL_PLATFORM": "cpu", "VERL_USE_EXTERNAL_MODULES": "nanoverl.plugin.cpu.register"}
    variables["VERL_FILE_LOGGER_PATH"] = str(folder / "metrics.jsonl")
    command = [sys.executable, "-m", "verl.trainer.main_ppo", *start[1], *STOCK_ON_A_CPU]
    return launch(folder, *command, **variables).succeeded()


def json_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("shortcuts", [True, pytest.param(False, marks=pytest.mark.long)])
def test_the_weights_are_those_of_stock_verl(tmp_path, start, stock, shortcuts):
    import torch
    from safetensors.torch import load_file

    settings = ["nanoverl.rewards=null", *start[1], *([] if shortcuts else NO_SHORTCUTS)]
    ours = launch(tmp_path, *NANOVERL, "train", "ppo_trainer", *settings).succeeded()
    first = load_file(start[0] / "model.safetensors")
    for step, row, theirs in zip((1, 2, 3), ours.metrics, json_lines(stock.folder / "metrics.jsonl"), strict=True):
        responses = [each["output"] for each in json_lines(stock.folder / f"rollouts/{step}.jsonl")]
        assert sorted(each["response"] for each in ours.rollouts() if each["step"] == step) == sorted(responses)
        assert row["actor/grad_norm"] == pytest.approx(theirs["data"]["actor/grad_norm"], rel=1e-4)
        assert (row.get("training/tokens_skipped", 0) > 0.4) == shortcuts
        assert ("actor/entropy" in row) == (step == 1 or not shortcuts)

        checkpoints = [each.run / f"global_step_{step}" for each in (ours, stock)]
        found, expected = map(checkpoint_gradients, checkpoints)
        gradient_error = (found - expected).norm() / expected.norm()
        found, expected = (
            torch.cat([(weights[name] - first[name]).flatten() for name in first])
            for weights in map(checkpoint_weights, checkpoints)
        )
        weight_error = (found - expected).norm() / expected.norm()
        print(f"step {step}: the gradients differ by {gradient_error:.1e}, the change of weights by {weight_error:.1e}")
        assert gradient_error < 1e-4
        assert weight_error < 1e-3  # Adam makes a whole step of a gradient that is little more than rounding
