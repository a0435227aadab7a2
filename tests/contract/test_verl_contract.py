"""What the plugin assumes about verl, and about vLLM where that is installed. Upgrading verl should fail here first."""

import asyncio
import inspect
import os
import pkgutil
import subprocess
import sys
from importlib.metadata import version

import pytest
import verl_pins
from run_tools import A

from nanoverl.config import compose
from nanoverl.config.cluster import CPUS_PER_RANK
from nanoverl.config.verl_source import verl_folder

pytestmark = pytest.mark.slow

V1 = "verl.trainer.ppo.v1.trainer_base:PPOTrainer"
LEGACY = "verl.trainer.ppo.ray_trainer:RayPPOTrainer"
ENGINE = "verl.workers.engine.fsdp.transformer_impl:FSDPEngine"


def test_verl_is_the_pinned_release():
    assert version("verl") == "0.9.1", "read 'Upgrading verl' in docs/architecture.md"


def test_each_function_that_the_plugin_needs_is_as_it_was_read():
    changed = [name for name, digest in verl_pins.pinned().items() if verl_pins.digest(name) != digest]
    assert changed == [], "read what has changed in these, then run `python tests/contract/verl_pins.py`"


def test_every_such_function_is_pinned():
    printed = subprocess.check_output([sys.executable, verl_pins.__file__, "--list"], text=True)
    needed = {line for line in printed.splitlines() if ".py::" in line}
    assert needed == set(verl_pins.pinned()), "read the new ones, then run `python tests/contract/verl_pins.py`"
    assert {"trainer/ppo/v1/trainer_base.py::PPOTrainer._update_actor", "workers/utils/losses.py::ppo_loss"} < needed


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        (f"{V1}._init_dataloader", "self"),
        (f"{V1}._compute_old_log_prob", "self batch metrics"),
        (f"{V1}._compute_advantage", "self batch metrics"),
        (f"{V1}._update_actor", "self batch metrics"),
        (f"{V1}.init", "self"),
        (f"{V1}.fit", "self agent_loop_manager"),
        ("verl.experimental.agent_loop.agent_loop:AgentLoopWorker._compute_score", "self outputs kwargs"),
        (f"{V1}.step", "self metrics timing_raw"),
        (f"{V1}._balance_batch", "self batch metrics"),
        (f"{V1}._compute_metrics", "self batch metrics timing_raw global_steps epoch"),
        *(
            (f"{each}.{name}", "self")
            for each in (V1, LEGACY)
            for name in ("_save_checkpoint", "_shutdown_dump_executor")
        ),
        (f"{LEGACY}._get_gen_batch", "self batch"),
        (f"{ENGINE}WithLMHead.prepare_model_inputs", "self micro_batch"),
        (f"{ENGINE}WithLMHead.prepare_model_outputs", "self output output_args micro_batch"),
        ("verl.workers.utils.losses:ppo_loss", "config model_output data dp_group"),
        ("verl.trainer.ppo.v1.replay_buffer:ReplayBuffer._wait_for_next_poll", "self"),
        (f"{V1}._update_critic", "self batch metrics"),
        (f"{V1}._val_metrics_update", "self data_sources sample_uids reward_extra_infos_dict"),
        (f"{LEGACY}.__init__", "self config tokenizer role_worker_mapping resource_pool_manager"),
        (f"{LEGACY}._create_dataloader", "self"),
        (f"{LEGACY}._update_actor", "self batch"),
        (f"{LEGACY}._update_critic", "self batch"),
        (f"{LEGACY}._val_metrics_update", "self data_sources sample_uids reward_extra_infos_dict"),
        (f"{ENGINE}._build_fsdp_module", "self module"),
        ("verl.trainer.ppo.v1.replay_buffer:ReplayBuffer._dapo_filtered_keys", "self partition_id"),
        (f"{ENGINE}._build_module", "self"),
        ("verl.trainer.main_ppo:TaskRunnerV1.__ray_actor_class__.run", "self config"),
        *(
            (f"verl.trainer.sft_trainer:SFTTrainer.{name}", "self")
            for name in ("_build_dataset", "_build_dataloader", "_init_engine", "_build_ckpt_handler")
        ),
        (f"{V1}._init_resource_pool_mgr", "self"),
        ("verl.workers.engine_workers:ActorRolloutRefWorker.save_checkpoint", "self local_path"),
        ("verl.workers.engine_workers:ActorRolloutRefWorker.load_checkpoint", "self local_path"),
        ("verl.models.transformers.qwen2_vl:get_rope_index", "processor input_ids image_grid_thw"),
        ("verl.trainer.main_ppo:run_ppo", "config task_runner_class"),
        ("ray._private.state:next_job_id", ""),
        ("ray._private.node:Node.start_monitor", "self"),
        ("ray._private.services:start_api_server", "include_dashboard"),
        ("ray._private.state:available_resources_per_node", ""),
    ],
)
def test_the_functions_that_the_plugin_overrides_or_calls(name, parameters):
    found = list(inspect.signature(pkgutil.resolve_name(name)).parameters)
    assert found[: len(parameters.split())] == parameters.split()


def test_ray_takes_the_script_that_starts_a_worker_from_a_constant():
    from ray._private.node import Node

    assert "ray_constants.SETUP_WORKER_FILENAME" in inspect.getsource(Node.__init__)


VLLM_SERVER = "workers/rollout/vllm_rollout/vllm_async_server.py"


@pytest.mark.parametrize(
    ("file", "text", "why"),
    [
        ("workers/rollout/base.py", "_ROLLOUT_REGISTRY = {", "the CPU rollout is added to it"),
        ("workers/rollout/replica.py", "self._server_handle", "CpuReplica sets it"),
        ("workers/rollout/replica.py", "self._server_address", "CpuReplica sets it"),
        ("workers/engine_workers.py", 'resume(tags=["kv_cache"])', "the CPU server wakes at this call"),
        ("trainer/ppo/v1/trainer_base.py", "return TRAINER_REGISTRY[name]", "the runner puts its trainer there"),
        ("trainer/ppo/v1/trainer_base.py", "worker_group._dispatch_info[role] =", "it gives the number of ranks"),
        ("trainer/ppo/v1/trainer_base.py", "if self.config.trainer.save_freq > 0 and", "a stop sets it in mid-step"),
        ("trainer/ppo/ray_trainer.py", "if self.config.trainer.save_freq > 0 and", "a stop sets it in mid-step"),
        ("workers/utils/losses.py", '= data["batch_num_tokens"]', "the shortcut's loss replaces that divisor"),
        ("workers/utils/losses.py", '= data["global_batch_size"]', "the shortcut's loss replaces that divisor"),
        ("utils/checkpoint/fsdp_checkpoint_manager.py", "model_world_size_{self.world_size}", "it tells the ranks"),
        ("trainer/ppo/v1/replay_buffer.py", "time.sleep(self.poll_interval)", "the trainer shortens it"),
        ("trainer/ppo/v1/replay_buffer.py", "no materializable trajectories", "the launcher looks for the cause"),
        ("trainer/ppo/v1/agent_loop_tq.py", "Error in _run_prompt", "the launcher finds the cause after it"),
        ("experimental/agent_loop/agent_loop.py", '"tool_extra_fields"', "it carries `truncated` to the manager"),
        ("single_controller/ray/base.py", '"WG_BACKEND": "ray"', "it marks a training worker"),
        ("single_controller/ray/base.py", f"max_colocate_count: int = {CPUS_PER_RANK}", "it sets Ray's CPUs"),
        ("trainer/sft_trainer.py", "self.ckpt_handler.save_checkpoint(step=global_step)", "the trainer stands in"),
        ("trainer/sft_trainer.py", "is_save_step = global_step % self.save_freq == 0", "a stop sets it in mid-step"),
        ("trainer/sft_trainer.py", "self.training_client.train_batch(data=data)", "the trainer wraps this call"),
        ("utils/tracking.py", 'data = {"step": step, "data": data}', "metrics.jsonl is made from these lines"),
        ("workers/rollout/vllm_rollout/vllm_rollout.py", "rl-colocate-zmq-{job_id}-", "the runner draws that id"),
        ("trainer/ppo/v1/trainer_base.py", "= critic_cfg.ppo_infer_max_token_len_per_gpu", "base.yaml sets that key"),
        ("utils/model.py", 'attn_implementation="flash_attention_2"', "the check wants flash-attn for a critic"),
        (VLLM_SERVER, "SamplingParams(max_tokens=max_tokens, **sampling_params)", "stop strings reach vLLM so"),
        (VLLM_SERVER, '"skip_tokenizer_init": False', "vLLM needs its tokenizer for stop strings"),
        (VLLM_SERVER, "token_ids = final_res.outputs[0].token_ids", "the ids keep the stop tokens; the text does not"),
        (VLLM_SERVER, 'elif finish_reason in ("stop", "length")', "the agent loop has to decide on truncation"),
    ],
)
def test_the_behaviour_that_the_plugin_relies_on(file, text, why):
    assert text in (verl_folder() / file).read_text(), f"verl's {file} has changed, and {why}"


def test_a_gpu_run_finds_the_plugin_and_imports_nothing_of_the_cpu_back_end():
    program = """
import pkgutil, sys
from omegaconf import OmegaConf
from verl.trainer.ppo.reward import resolve_reward_manager_cls
from nanoverl.config import compose
from nanoverl.config.environment import worker_variables
import nanoverl.launch.train, nanoverl.plugin.legacy_trainer, nanoverl.plugin.runner, nanoverl.plugin.trainer

config = compose("deepscaler_8k").config
loop, _ = OmegaConf.load(config.actor_rollout_ref.rollout.agent.agent_loop_config_path)
print(resolve_reward_manager_cls(config).__name__, pkgutil.resolve_name(loop._target_).__name__)
print(*(nanoverl.plugin.trainer.trainer_class(mode).__name__ for mode in ("sync", "colocate_async", "separate_async")))
print([name for name in (*sys.modules, *worker_variables(config).values()) if "plugin.cpu" in name])
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("VERL_")}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    words = result.stdout.split()[-6:]  # after what vLLM logs, where it is installed
    assert words == ["RubricRewardManager", "RubricAgentLoop", *["RubricTrainer"] * 3, "[]"], result.stderr


def roll_out(model, text, *overrides):
    """Run the agent loop against a server that, like vLLM, says "completed" whatever ended the response."""
    from verl.experimental.agent_loop.agent_loop import DictConfigWrap
    from verl.workers.rollout.replica import TokenOutput

    from nanoverl.plugin.agent_loop import RubricAgentLoop
    from nanoverl.plugin.preflight import load_model_config

    config = compose("r1_zero_math", [f"{A}.model.path={model}", "data.max_response_length=10", *overrides]).config
    tokenizer, sent = load_model_config(config).tokenizer, {}

    class Server:
        async def generate(self, sampling_params, **_):
            sent.update(sampling_params)
            return TokenOutput(token_ids=tokenizer.encode(text), stop_reason="completed")

    async def run():
        wrapped = {"trainer_config": DictConfigWrap(config), "data_config": DictConfigWrap(config.data)}
        parts = {"server_manager": Server(), "tokenizer": tokenizer, "processor": None, "dataset_cls": None}
        loop = RubricAgentLoop(**wrapped, **parts, hf_model_type="qwen2")
        shared = {"temperature": 1.0, "top_p": 1, "top_k": -1, "repetition_penalty": 1.0, "logprobs": True}
        output = await loop.run(shared, raw_prompt=[{"role": "user", "content": "Q"}])
        assert "stop" not in shared
        return output

    return asyncio.run(run()), sent


@pytest.mark.parametrize(
    ("text", "truncated"),
    [
        ("0123456789", True),
        ("012345678<|im_end|>", False),
        ("012345678<|endoftext|>", False),  # an end token that only the generation config names
        ("0</answer>", False),
        ("01234", False),
    ],
)
def test_truncation_is_told_from_the_tokens(tiny_models, text, truncated):
    output, sent = roll_out(tiny_models("qwen_instruct"), text)
    assert output.extra_fields["truncated"] is truncated
    assert sent["stop"] == ["</answer>", "\nUser:"]
    assert type(sent["stop"]) is list


@pytest.mark.parametrize(("text", "truncated"), [("01234", True), ("0<|im_end|>", False)])
def test_a_remote_server_may_cut_a_response_off_early(tiny_models, text, truncated):
    output, _ = roll_out(tiny_models("qwen_instruct"), text, "nanoverl.servers.urls=[http://127.0.0.1:1]")
    assert output.extra_fields["truncated"] is truncated


def test_stock_verl_cannot_roll_out_r1_distill_and_the_plugin_can(tiny_models):
    from transformers import AutoTokenizer
    from verl.utils.tokenizer.continuous_token_wiring import create_continuous_token_builder

    with pytest.raises(ValueError, match="required token"):
        create_continuous_token_builder(AutoTokenizer.from_pretrained(tiny_models()), hf_model_type="qwen2")
    assert len(roll_out(tiny_models(), "abc")[0].response_ids) == 3


@pytest.mark.vllm
def test_vllm_accepts_what_the_agent_loop_sends(tiny_models):
    from vllm import SamplingParams

    _, sent = roll_out(tiny_models("qwen_base"), "abc")
    params = SamplingParams(max_tokens=10, **(sent | {"logprobs": 0}))  # as verl's server builds it
    assert (params.stop, params.detokenize) == (["</answer>", "\nUser:"], True)
    with pytest.raises(TypeError):
        SamplingParams(stop_strings=["a"])
