"""What each of TRL's settings becomes."""

import re
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jinja2 import Template
from omegaconf import OmegaConf
from open_r1_settings import PUBLISHED
from run_tools import A

from nanoverl import Rollout, Rubric
from nanoverl.cli import main
from nanoverl.config import compose
from nanoverl.config.rewards import build_rubric
from nanoverl.convert import convert
from nanoverl.errors import InputError

pytestmark = pytest.mark.slow

LEAST = {"model_name_or_path": "a/model", "dataset_name": "a/set"}
ACTOR, ROLLOUT = f"{A}.actor", f"{A}.rollout"


@pytest.fixture
def converted(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *flags, base="num_generations: 8\n"):
        text = text if isinstance(text, str) else yaml.safe_dump(text)
        (tmp_path / "theirs.yaml").write_text(yaml.safe_dump(LEAST) + base + text.replace("; ", "\n"))
        code = main(["convert", "theirs.yaml", "--out", "ours.yaml", *flags])
        out, err = capsys.readouterr()
        config = None if code else compose("ours.yaml").config
        differences = " ".join(out.partition("Not the same as in TRL:")[2].split())
        return SimpleNamespace(code=code, out=out, err=err, config=config, differences=differences)

    return run


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("", {f"{ACTOR}.kl_loss_coef": 0.04, f"{ACTOR}.use_kl_loss": True, "data.max_response_length": 256}),
        ("", {f"{ACTOR}.optim.weight_decay": 0, "trainer.total_epochs": 3, "nanoverl.seed": 42}),
        ("dtype: bfloat16", {f"{ACTOR}.use_kl_loss": False, "data.max_response_length": 512}),
        ("learning_rate: 3e-6; max_grad_norm: 0", {f"{ACTOR}.optim.lr": 3e-6, f"{ACTOR}.optim.clip_grad": 1e9}),
        ("loss_type: grpo", {f"{ACTOR}.loss_agg_mode": "seq-mean-token-mean"}),
        (
            "loss_type: dr_grpo; scale_rewards: false; max_completion_length: 900",
            {f"{ACTOR}.loss_scale_factor": 900, "algorithm.norm_adv_by_std_in_grpo": False},
        ),
        ("scale_rewards: none", {"algorithm.norm_adv_by_std_in_grpo": False}),
        ("epsilon: 0.1", {f"{ACTOR}.clip_ratio_low": 0.1, f"{ACTOR}.clip_ratio_high": 0.1}),
        ("epsilon_high: 0.28; num_iterations: 2", {f"{ACTOR}.clip_ratio_low": 0.2, f"{ACTOR}.clip_ratio_c": 1e9}),
        ("delta: 4", {f"{ACTOR}.clip_ratio_c": 4}),
        (
            "loss_type: cispo; epsilon_high: 5",
            {f"{ACTOR}.policy_loss.loss_mode": "cispo", f"{ACTOR}.clip_ratio_high": 4},
        ),
        ("loss_type: sapo; sapo_temperature_neg: 2", {f"{ACTOR}.tau_neg": 2}),
        ("importance_sampling_level: sequence", {f"{ACTOR}.policy_loss.loss_mode": "gspo"}),
        (
            "use_vllm: true; vllm_importance_sampling_mode: token_truncate",
            {
                "algorithm.rollout_correction.rollout_is": "token",
                "algorithm.rollout_correction.rollout_is_threshold": 3,
            },
        ),
        ("use_vllm: true; loss_type: dapo", {"algorithm.rollout_correction.rollout_is_threshold": "1e-30_3.0"}),
        ("use_vllm: true", {"algorithm.rollout_correction.rollout_is": None}),
        ("top_k: 0; generation_kwargs: {stop: END}", {f"{ROLLOUT}.top_k": -1, "nanoverl.stop": ["END"]}),
        (
            "num_iterations: 4; max_steps: 100; warmup_steps: 20; save_steps: 10; sync_ref_model: true",
            {"trainer.total_training_steps": 25, f"{ACTOR}.optim.lr_warmup_steps": 5, "trainer.save_freq": 3}
            | {"nanoverl.reference_refresh": {"every": 128, "alpha": 0.6}, "trainer.total_epochs": 25},
        ),
        ("lr_scheduler_type: constant; warmup_ratio: 0.1", {f"{ACTOR}.optim.lr_warmup_steps_ratio": 0}),
        ("warmup_steps: 0.1", {f"{ACTOR}.optim.lr_warmup_steps_ratio": 0.1}),
        (
            "lr_scheduler_type: cosine_with_min_lr; lr_scheduler_kwargs: {min_lr: 5e-7}",
            {f"{ACTOR}.optim.min_lr_ratio": 0.5},
        ),
        ("save_strategy: no; report_to: none", {"trainer.save_freq": -1, "trainer.logger": ["console"]}),
        (
            "eval_strategy: epoch; temperature: 0.6; dataset_test_split: dev",
            {"data.val_files": "mixture:dev", f"{ROLLOUT}.val_kwargs.n": 8, f"{ROLLOUT}.val_kwargs.temperature": 0.6},
        ),
        ("use_peft: true; lora_target_modules: .*proj", {f"{A}.model.target_modules": ".*proj"}),
        ("dataset_train_split: train[:50]", {"nanoverl.mixture.sources": [{"source": "a/set", "limit": 50}]}),
        ("lr_scheduler_type: cosine; lr_scheduler_kwargs: '{\"num_cycles\": 2}'", {f"{ACTOR}.optim.num_cycles": 2}),
        ("lora_r: 8", {f"{A}.model.lora_rank": 0}),
        ("use_peft: true", {f"{A}.model.lora_rank": 16, f"{A}.model.target_modules": ["q_proj", "v_proj"]}),
        ("use_peft: true; lora_target_modules: all-linear", {f"{A}.model.target_modules": "all-linear"}),
        (
            "run_name: 1e-6; model_revision: 1234567",
            {"trainer.experiment_name": "1e-6", "nanoverl.model_revision": "1234567"},
        ),
        (
            "dataset_mixture: {seed: 3, test_split_size: 0.1, datasets: [{id: b, weight: 0.5}, {id: d, split: dev}]}",
            {"nanoverl.mixture.sources": [{"source": "b", "fraction": 0.5}, {"source": "d", "split": "dev"}]}
            | {"nanoverl.mixture.held_out": 0.1, "nanoverl.mixture.seed": 3},
        ),
        (
            "datasets: [{path: json, data_files: [x.json, y.json]}, {path: b/c, name: all}]",
            {
                "nanoverl.mixture.sources": [
                    {"source": "x.json"},
                    {"source": "y.json"},
                    {"source": "b/c", "config": "all"},
                ]
            },
        ),
        (
            "reward_funcs: [cf_code]; code_eval_scoring_mode: pass_fail",
            {"nanoverl.rewards": {"binary_code": 1}},
        ),
        (
            "reward_funcs: [code]; code_provider: morph; parallel_code_exec_per_proc: 3",
            {"nanoverl.rewards.code": {"weight": 1, "sandbox": "morph", "sandbox_workers": 3}},
        ),
    ],
)
def test_a_setting_keeps_its_meaning(converted, theirs, ours):
    result = converted(theirs)
    assert result.code == 0, result.err
    assert {key: OmegaConf.select(result.config, key) for key in ours} == ours


def test_the_rewards_keep_their_weights_and_open_r1s_defaults(converted):
    names = "[accuracy, cosine, repetition_penalty, accuracy, think_format_reward]"
    options = "cosine_max_len: 20; repetition_n_grams: 1; repetition_max_penalty: -2"
    rubric = build_rubric(converted(f"reward_funcs: {names}; reward_weights: [1, 3, 0.5, 1, 0]; {options}").config)
    wrong, right = (rubric.score(Rollout(response=f"a a a a \\boxed{{{n}}}", gold="1")) for n in (2, 1))
    # 17 of 20 characters, and 3 of 5 words repeat. A wrong answer runs from 0 to -0.5 in open-r1's script.
    assert wrong.total == pytest.approx(3 * -0.47275 + 0.5 * -1.2, abs=1e-4)
    assert right.total == pytest.approx(2 + 3 * 0.52725 + 0.5 * -1.2, abs=1e-4)


@settings(max_examples=200, derandomize=True)
@given(st.lists(st.sampled_from(["<think>", "</think>", "\n", "a"]), max_size=6).map("".join))
def test_think_format_opens_with_the_only_think_tag_and_closes_it(text):
    expected = re.fullmatch(r"<think>((?!<think>).)*</think>((?!<think>).)*", text, re.DOTALL)
    assert Rubric({"think_format": 1}).score(Rollout(response=text)).total == bool(expected)


@pytest.mark.parametrize(
    ("theirs", "flags", "expected"),
    [
        ("per_device_train_batch_size: 4; gradient_accumulation_steps: 16; num_generations: 16", [], (32, 32, 8, 1)),
        ("per_device_train_batch_size: 16; gradient_accumulation_steps: 4; num_generations: 14", [], (32, 32, 7, 1)),
        ("per_device_train_batch_size: 2; num_processes: 4", [], (1, 1, 4, 1)),
        ("num_processes: 4", ["--gpus", "32"], (32, 32, 8, 4)),
        ("generation_batch_size: 256", [], (32, 8, 8, 1)),
        ("gradient_accumulation_steps: 2; steps_per_generation: 8", [], (64, 16, 8, 1)),
        ("gradient_accumulation_steps: 8; steps_per_generation: 2", [], (64, 64, 8, 1)),
        ("", ["num_generations=4", "--gpus=1"], (2, 2, 1, 1)),
    ],
)
def test_completions_become_prompts(converted, theirs, flags, expected):
    config = converted(theirs, *flags).config
    sizes = config.data.train_batch_size, config[A].actor.ppo_mini_batch_size
    assert (*sizes, config.trainer.n_gpus_per_node, config.trainer.nnodes) == expected


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.tuples(*[st.sampled_from([1, 2, 3, 4, 8])] * 5), st.sampled_from([2, 4, 6]))
def test_an_update_has_trls_completions_or_the_difference_is_named(tmp_path, sizes, samples):
    gpus, *values = sizes
    keys = ("per_device_train_batch_size", "gradient_accumulation_steps", "steps_per_generation", "num_iterations")
    theirs = LEAST | dict(zip(keys, values, strict=True)) | {"num_generations": samples}
    (file := tmp_path / "theirs.yaml").write_text(yaml.safe_dump(theirs))
    if gpus * values[0] * values[2] % samples:
        with pytest.raises(InputError, match="--gpus"):
            convert(file, gpus=gpus)
        return
    result = convert(file, gpus=gpus)
    prompts, mini = result.recipe["data"]["train_batch_size"], result.recipe[A]["actor"]["ppo_mini_batch_size"]
    assert prompts % mini == 0
    assert (mini * samples == gpus * values[0] * values[1]) == (keys[1] not in result.differences)


def test_sft_has_its_own_keys(converted):
    result = converted(
        "max_seq_length: 20000; packing: true; gradient_accumulation_steps: 2; save_total_limit: 3", base=""
    )
    data, trainer = result.config.data, result.config.trainer
    assert (data.train_batch_size, data.max_length, data.max_token_len_per_gpu) == (128, 20000, 20000)
    assert (result.config.optim.lr, trainer.max_ckpt_to_keep, data.val_files) == (2e-5, 3, None)
    assert "packed blocks" in result.differences and "nanoverl sft ours.yaml" in result.out


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_key_is_carried_or_has_a_reason(converted, name):
    theirs = PUBLISHED[name][0]
    result = converted(theirs, base="")
    listed = " ".join(re.findall(r"^  (\w[\w,\s]*?): ", result.out, re.MULTILINE)).replace(",", " ").split()
    assert set(theirs) <= set(listed) and "by that name" not in result.differences


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ("lerning_rate: 1", "Did you mean learning_rate"),
        ("load_in_4bit: true", "quantized"),
        ("off_policy_mask_threshold: 0", "all tokens"),
        ("max_completion_length: null", "4096"),
        ("reward_funcs: [reasoning_accuracy_reward]", "no </think>"),
        ("dataset_name: mine.jsonl; eval_strategy: epoch", "no test split"),
        ("scale_rewards: batch", "group's deviation"),
        ("loss_type: vespo", "no vespo"),
        ("", "no linear schedule"),
        ("optim: adafactor", "in place of adafactor"),
        ("min_p: 0.1; generation_kwargs: {num_beams: 2}", "generation_kwargs.num_beams"),
        ("datasets: [{path: b/c, fraction: 0.3}]", "taken whole"),
        ("reward_funcs: [acuracy]", "Did you mean accuracy"),
    ],
)
def test_what_changes_the_run_is_said_and_stays_in_the_file(converted, tmp_path, theirs, words):
    assert words in converted(theirs).differences
    assert words in " ".join((tmp_path / "ours.yaml").read_text().replace("#", "").split())


def test_a_reward_function_of_your_own_is_not_dropped_or_imported(converted):
    config = converted("reward_funcs: [accuracy, os.abort]; reward_weights: [1, 2]").config
    assert config.nanoverl.rewards.os_abort.weight == 2
    with pytest.raises(InputError, match=r"my_rewards\.py"):
        build_rubric(config)


@pytest.mark.parametrize("text", ["${answer}", "\\${x} \\\\${oc.env:HOME}", "a\n\n b \\", "${", "1e3", "né 答 \x85 #"])
def test_text_stays_text(converted, text):
    config = converted({"system_prompt": text, f"{text}\nkey: 1": 1}).config
    assert config.nanoverl.presets.system_prompt == text and "key" not in config


def test_a_template_with_hydras_signs_renders_the_same(converted):
    template = "${a} ${{ x }} {{ '${b}' ~ \"$\" }}{# ${c} #}\n  {%- if x %}${% endif %}\n"
    ours = converted({"chat_template": template}).config[A].model.custom_chat_template
    assert "${" not in ours and Template(ours).render(x=1) == Template(template).render(x=1) == "${a} $1 ${b}$$"


@pytest.mark.parametrize("theirs", ["dataset_mixture: {datasets: [{id: a/b%s}]}", "datasets: [{path: a/b%s}]"])
def test_a_mixtures_columns_are_in_the_account(converted, theirs):
    assert "`columns` is left out" in converted(theirs % ", columns: [problem, solution]").differences
    assert "`columns`" not in converted(theirs % "").differences


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        ("beta: much", "beta: Input should be a valid number"),
        ("num_generations: true", "num_generations: it must be a number"),
        ("reward_funcs: [accuracy]; reward_weights: [1, 2]", "1 reward function(s) and 2 reward_weights"),
        ("dataset_mixture: {datasets: [{id: a/b, weight: 2}]}", "dataset_mixture.datasets.0.weight"),
        ("dataset_name: null", "names no data"),
        ("num_generations: 11", "--gpus"),
        ("loss_type: sigmoid", "another method"),
        ("dataset_train_split: train[5:9]", "can't be carried over"),
        ("rpo_alpha: 1", "another method"),
        ("stage: sft; finetuning_type: lora; template: qwen; cutoff_len: 8", "LLaMA-Factory"),
        ("defaults: [quickstart]", "no config of open-r1's"),
        ("a: [", "can't be read as YAML"),
        ("a: !!python/object/apply:os.abort []", "can't be read as YAML"),
        pytest.param("#" * 2**20, "too large", id="large"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(converted, tmp_path, theirs, words):
    result = converted(theirs)
    assert (result.code, (tmp_path / "ours.yaml").exists()) == (2, False) and words in result.err


def test_only_an_untouched_recipe_is_replaced(converted, tmp_path):
    converted("")
    assert converted("", "--gpus=16").config.trainer.nnodes == 2
    (file := tmp_path / "ours.yaml").write_text(edited := file.read_text() + "# mine\n")
    assert converted("").code == 2 and file.read_text() == edited


@pytest.mark.parametrize("command", ["check", "train", "sft"])
@pytest.mark.parametrize("more", ["", "do_eval: false\ndo_eval: false\n", "system_prompt: '${'\n"])
def test_a_command_that_is_given_such_a_file_names_convert(tmp_path, capsys, command, more):
    (file := tmp_path / "theirs.yaml").write_text(yaml.safe_dump(LEAST) + more)
    assert main([command, str(file)]) == 2
    assert f"nanoverl convert {file}" in capsys.readouterr().err
