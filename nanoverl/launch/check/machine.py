"""Whether this machine can run the config."""

from importlib.util import find_spec

from nanoverl.config.device import count_gpus
from nanoverl.launch.check.report import Report
from nanoverl.launch.environment import joins_cluster

_ENGINE_INSTALL = {
    "vllm": 'Install it with `pip install ".[vllm]"` in nanoverl\'s folder (see docs/gpu.md)',
    "sglang": "Use one of verl's SGLang images, or actor_rollout_ref.rollout.name=vllm",
}


def check_machine(report: Report, about_to_train: bool) -> None:
    config, trainer = report.config, report.config.trainer
    rollout = config.actor_rollout_ref.rollout
    if trainer.device == "cpu":
        report.facts.append(f"Device: CPU, {trainer.n_gpus_per_node} rank(s), {rollout.dtype}")
        return
    report.facts.append(f"Device: {trainer.nnodes} node(s) of {trainer.n_gpus_per_node} GPU(s), with {rollout.name}")
    if joins_cluster(config):  # the run asks the cluster what it has
        return

    problems, gpus = [], count_gpus()
    if trainer.nnodes > 1:
        problems.append(f"trainer.nnodes={trainer.nnodes} needs a Ray cluster: set RAY_ADDRESS, or trainer.nnodes=1")
    if gpus == 0:
        problems.append(
            "this recipe needs GPUs, and torch sees none here. To try it on the CPU, add trainer.device=cpu"
        )
    elif gpus < trainer.n_gpus_per_node:
        problems.append(
            f"this recipe needs {trainer.n_gpus_per_node} GPUs, and there are {gpus}: set trainer.n_gpus_per_node"
        )
    if rollout.name in _ENGINE_INSTALL and not find_spec(rollout.name):
        problems.append(f"{rollout.name} is not installed. {_ENGINE_INSTALL[rollout.name]}")
    attention = config.actor_rollout_ref.model.override_config.get("attn_implementation", "flash_attention_2")
    if attention == "flash_attention_2" and not (find_spec("flash_attn") or find_spec("torch_npu")):
        problems.append(
            "flash-attn is not installed. Build it with `pip install flash-attn==2.8.3 --no-build-isolation`, or see "
            "docs/gpu.md for a ready wheel and for doing without"
        )
    if about_to_train:
        report.errors += problems
    else:
        report.warnings += [f"to train on this machine: {problem}" for problem in problems]
