"""Time GRPO on the CPU against TRL: SmolLM2-135M-Instruct, 4 prompts x 8 samples, 14 new tokens, no KL.

python benchmarks/training_speed.py --trl FOLDER [--plain-plugin FOLDER] [--rounds 3]

verl can't run beside TRL 1.20, so that goes in a folder: pip install --no-deps --target FOLDER 'trl==1.20.*'.
The other folder holds a package `verl_cpu`, a CPU plugin with no tuning, which stands in for stock verl.
Every second prompt's rewards are equal and the others are random, so half of each step's groups are flat.
All compute in bf16 where the processor has it, unless the variable FP32 is set.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from nanoverl.config.device import cpu_has_bf16

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARAMETERS = 134.5e6
A = "actor_rollout_ref"
BF16 = cpu_has_bf16() and "FP32" not in os.environ
FP32 = [] if BF16 else [f"{A}.rollout.dtype=float32", f"+{A}.actor.fsdp_config.mixed_precision.param_dtype=fp32"]
BOTH = [
    *("data.train_files=train.parquet", "data.val_files=train.parquet", "data.shuffle=false"),
    *("trainer.val_before_train=false", "trainer.test_freq=-1", "trainer.total_training_steps=16"),
    *("trainer.logger=[file]", "trainer.device=cpu", f"reward.custom_reward_function.path={Path(__file__).resolve()}"),
]
PLAIN = [
    *("algorithm.adv_estimator=grpo", "algorithm.rollout_correction.bypass_mode=true", "data.train_batch_size=4"),
    *("data.max_prompt_length=64", "data.max_response_length=14", "data.dataloader_num_workers=0"),
    *(f"+{A}.model.override_config.attn_implementation=sdpa", f"{A}.model.enable_gradient_checkpointing=false"),
    *(f"{A}.actor.strategy=fsdp2", f"{A}.actor.ppo_mini_batch_size=4", f"{A}.actor.ppo_micro_batch_size_per_gpu=16"),
    *(f"{A}.actor.fsdp_config.{key}=false" for key in ("use_torch_compile", "reshard_after_forward")),
    *(f"{A}.actor.optim.lr=3e-5", f"+{A}.actor.optim.override_optimizer_config={{fused:true}}"),
    *(f"{A}.rollout.{each}" for each in ("name=hf_cpu", "n=8", "tensor_model_parallel_size=1", "agent.num_workers=1")),
    *(f"{A}.rollout.log_prob_micro_batch_size_per_gpu=16", "reward.num_workers=1", "trainer.n_gpus_per_node=1"),
    *("transfer_queue.backend.SimpleStorage.num_data_storage_units=1", "ray_kwargs.ray_init.num_cpus=6"),
    *("+ray_kwargs.ray_init.num_gpus=1", "+ray_kwargs.ray_init.include_dashboard=false"),
]


def compute_score(data_source, solution_str, ground_truth, extra_info=None, **_):
    return random.random() if data_source == "mixed" else 0.0


def rows():
    from nanoverl.data.arithmetic import SYSTEM_PROMPT, addition_problems

    return [
        {
            "prompt": [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": row["problem"]}],
            "data_source": "mixed" if index % 2 else "flat",
            "reward_model": {"style": "rule", "ground_truth": row["answer"]},
            "extra_info": {"index": index},
        }
        for index, row in enumerate(addition_problems("train"))
    ]


def train_with_trl(model):
    """With fp32 weights, under bf16 autocast where nanoverl uses it, and with no gradient checkpointing."""
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    class Clock(TrainerCallback):
        def on_step_begin(self, *_, **__):
            self.start = time.monotonic()

        def on_step_end(self, *_, **__):
            with open(os.environ["VERL_FILE_LOGGER_PATH"], "a") as file:
                print(json.dumps({"data": {"timing_s/step": time.monotonic() - self.start}}), file=file)

    def reward(data_source, **_):
        return [compute_score(each, "", "") for each in data_source]

    sizes = {"per_device_train_batch_size": 32, "num_generations": 8, "max_completion_length": 14, "max_steps": 16}
    options = {"use_cpu": True, "bf16": BF16, "gradient_checkpointing": False, "beta": 0.0, "learning_rate": 3e-5}
    settings = GRPOConfig("out", report_to=[], save_strategy="no", **sizes, **options)
    GRPOTrainer(model, reward, settings, Dataset.from_list(rows()), callbacks=[Clock()]).train()


def shared_out_memory(process):
    """PSS: a page that several processes share counts once in the sum."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total


def measure(command, steps, variables):
    """Runs `command` until it has logged `steps` steps."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/output", "w+") as output:
        pq.write_table(pa.Table.from_pylist(rows()), f"{folder}/train.parquet")
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks the cloud metadata addresses
        feed = Path(folder, "feed.jsonl")
        variables = {name: value.replace("{folder}", folder) for name, value in variables.items()}
        environment = os.environ | variables | {"VERL_FILE_LOGGER_PATH": str(feed), "HF_HUB_OFFLINE": "1"}
        start, ends, peak, sampled = time.monotonic(), [], 0, 0.0
        process = psutil.Popen([sys.executable, *command], cwd=folder, env=environment, stdout=output, stderr=output)
        while len(ends) < steps:
            if process.poll() is not None:
                sys.exit(Path(output.name).read_text()[-3000:])
            if time.monotonic() > sampled + 2:
                peak, sampled = max(peak, shared_out_memory(process)), time.monotonic()
            logged = feed.read_text().split("\n")[:-1] if feed.exists() else []
            ends += [time.monotonic() - start] * (len(logged) - len(ends))
            time.sleep(0.1)
        family = [process, *process.children(recursive=True)]
        for each in family:
            with contextlib.suppress(psutil.Error):
                each.kill()
        psutil.wait_procs(family, timeout=5)
    first, *later = (json.loads(line)["data"] for line in logged)
    figures = {"ready, s": ends[0] - first["timing_s/step"], "first step done, s": ends[0], "peak, GiB": peak / 2**30}
    for name, key in (
        ("step, s", "timing_s/step"),
        ("update, s", "timing_s/update_actor"),
        ("tokens", "perf/total_num_tokens"),
    ):
        if key in first:
            figures[name] = statistics.median(row[key] for row in later)
    return figures | ({"8 steps done, s": ends[7]} if steps == 8 else {})


def contenders(model, trl, plain_plugin):
    ours = ["-m", "nanoverl", "train", "quickstart", *BOTH, "nanoverl.rewards=null", f"{A}.model.path={model}"]
    ours += [f"{A}.rollout.dtype=float32"] * (not BF16)
    found = {
        "TRL": ([__file__, "--trl", trl, "--as-trl", model], 8, {"PYTHONPATH": str(trl)}),
        "nanoverl": (ours, 8, {}),
        "no skipping": ([*ours, "nanoverl.skip_zero_advantage=false"], 4, {}),
    }
    if plain_plugin:
        cores = str(len(os.sched_getaffinity(0)))
        variables = {
            **{"PYTHONPATH": str(plain_plugin.resolve()), "VERL_USE_EXTERNAL_MODULES": "verl_cpu.register"},
            **{"VERL_PLATFORM": "cpu", "OMP_NUM_THREADS": cores, "TQ_NUM_THREADS": cores, "OMP_WAIT_POLICY": "PASSIVE"},
            **{"RAY_worker_niceness": "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"},
            **{"RAY_ADDRESS": "local", "GLOO_SOCKET_IFNAME": "lo", "DIST_INIT_METHOD": "file://{folder}/store"},
            **{"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "8000000000", "HOME": "{folder}"},
            **{"HF_UPDATE_DOWNLOAD_COUNTS": "0", "PYTHONDONTWRITEBYTECODE": "1"},
        }
        found["plain plugin"] = (
            ["-m", "verl.trainer.main_ppo", *BOTH, *PLAIN, *FP32, f"{A}.model.path={model}"],
            3,
            variables,
        )
    return found


def peak_flops():
    import torch

    square, seconds = torch.randn(2048, 2048, dtype=torch.bfloat16 if BF16 else torch.float32), []
    for _ in range(10):
        start = time.perf_counter()
        square @ square
        seconds.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(seconds)


def main(rounds, trl, plain_plugin):
    from nanoverl.generation.models import locate_model

    entrants = contenders(locate_model(MODEL, None, weights=True), trl, plain_plugin)
    results = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, entrant in entrants.items():
            results[name].append(figures := measure(*entrant))
            print(name, {key: round(value, 1) for key, value in figures.items()}, flush=True)
    medians = {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]} for name, runs in results.items()
    }
    for name, figures in medians.items():
        print(f"\n{name}, median of {rounds}")
        for key, value in figures.items():
            peers = {peer: each[key] for peer, each in medians.items() if peer != name and key in each}
            print(
                f"  {key:20}{value:8.1f}   "
                + ", ".join(f"{value / each:.2f} of {peer}" for peer, each in peers.items())
            )
    peak, ours = peak_flops(), medians["no skipping"]
    nominal = 8 * PARAMETERS * ours["tokens"]  # a forward pass to sample, and a forward and a backward pass to train
    print(f"\nA step is {nominal / 1e12:.2f} TFLOP if nothing is shared; the peak is {peak / 1e9:.0f} GFLOP/s.")
    print(f"With no skipping, that makes {nominal / ours['step, s'] / peak:.0%} of the peak.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plain-plugin", type=Path, metavar="FOLDER")
    parser.add_argument("--trl", type=Path, metavar="FOLDER", required=True)
    parser.add_argument("--as-trl", help=argparse.SUPPRESS)
    args = parser.parse_args()
    train_with_trl(args.as_trl) if args.as_trl else main(args.rounds, args.trl.resolve(), args.plain_plugin)
