"""`nanoverl eval --model`: real tiny models on the CPU, and a stand-in for vLLM."""

import json
import os
import shutil
import signal
import sys

import psutil
import pytest
import yaml
from eval_server import results_of, samples_of, summary_of, write_problems
from run_tools import ROOT
from tiny_model import build_tiny_model

from nanoverl.cli import main
from nanoverl.data.prepare import prepared_rows
from nanoverl.evaluation.settings import Settings

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_gpus(monkeypatch):
    monkeypatch.setattr("nanoverl.config.device.count_gpus", lambda: 0)


@pytest.fixture
def data(tmp_path):
    return write_problems(tmp_path / "sums.jsonl", 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def run_eval(data, model, out, *flags):
    return main(["eval", str(data), "--model", str(model), "--out", str(out), *flags])


def tokenizer_of(model):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(model)


def prompt_ids(data, model):
    tokenizer = tokenizer_of(model)
    prompts = [row["prompt"] for row in prepared_rows(data)[0]]
    return [tokenizer.apply_chat_template(each, add_generation_prompt=True)["input_ids"] for each in prompts]


def test_greedy_samples_are_those_of_transformers(tiny_models, data, out):
    import torch
    from transformers import AutoModelForCausalLM

    model = tiny_models()
    assert run_eval(data, model, out, "--samples=1", "--temperature=0", "--max-tokens=8") == 0
    network, tokenizer = AutoModelForCausalLM.from_pretrained(model), tokenizer_of(model)
    padding = list(range(len(tokenizer), network.config.vocab_size))
    expected = [
        network.generate(torch.tensor([ids]), max_new_tokens=8, do_sample=False, suppress_tokens=padding)[0, len(ids) :]
        for ids in prompt_ids(data, model)
    ]
    samples = samples_of(out)
    assert sorted(each["response"] for each in samples) == sorted(tokenizer.batch_decode(expected, True))
    assert all(each["in_reasoning"] and each["status"] == "no_answer" for each in samples)


def test_samples_differ_from_each_other_and_not_with_the_batch(tiny_models, data, out):
    for parallel in ("1", "16"):
        assert (
            run_eval(data, tiny_models(), out / parallel, "--samples=3", "--max-tokens=8", "--parallel", parallel) == 0
        )
    alone, together = ([each["response"] for each in samples_of(out / name)] for name in ("1", "16"))
    assert alone == together and len(set(alone)) == 9


@pytest.mark.parametrize(
    ("stored", "has_bf16", "used"),
    [("bfloat16", True, "bfloat16"), ("bfloat16", False, "float32"), ("float32", True, "float32")],
)
def test_bf16_is_used_where_it_is_fast_and_rounds_nothing(tiny_models, data, out, monkeypatch, stored, has_bf16, used):
    from transformers import AutoModelForCausalLM

    from nanoverl.generation import local

    model = shutil.copytree(tiny_models(), out.with_name("model"))
    AutoModelForCausalLM.from_pretrained(model, dtype=stored).save_pretrained(model)
    seen, sample = set(), local.sample
    monkeypatch.setattr("nanoverl.config.device.cpu_has_bf16", lambda: has_bf16)
    monkeypatch.setattr(local, "sample", lambda network, *rest: seen.add(str(network.dtype)) or sample(network, *rest))
    assert run_eval(data, model, out) == 0
    assert seen == {f"torch.{used}"}


def test_each_prompt_gets_what_the_context_leaves(tmp_path, out, capsys):
    model, data = build_tiny_model(tmp_path / "short", context=16), tmp_path / "lengths.json"
    data.write_text(json.dumps([{"problem": "x" * length, "answer": "1"} for length in (4, 9, 12)]))
    assert run_eval(data, model, out, "--samples=1", "--instruction=", "--temperature=0") == 1
    # The template adds five tokens.
    assert sorted((each["tokens"], each["truncated"]) for each in samples_of(out)) == [(2, True), (7, True)]
    limit = summary_of(out)["protocol"]["data"]["lengths"]["token_limit"]
    assert limit.items() >= {"low": 2, "high": 7, "context": 16, "cut_short": 2}.items()
    assert "a prompt of 17 tokens fills the model's context of 16" in capsys.readouterr().err


def test_a_run_is_prompted_as_it_was_trained(tiny_models, tmp_path, out, monkeypatch, capsys, caplog):
    monkeypatch.setenv("NANOVERL_DATA", str(tmp_path / "home"))
    run, template = tmp_path / "run", "{{ messages[-1].content }}{{ opening }}"
    run.mkdir()
    (run / "run.json").write_text("{}")
    config = {
        "actor_rollout_ref": {"model": {"custom_chat_template": template}},
        "data": {"apply_chat_template_kwargs": {"opening": "<think>"}},
        "nanoverl": {
            "stop": ["</answer>"],
            "presets": {"instruction": "Be brief.", "system_prompt": None},
            "rewards": {"accuracy": {"require_box": True}, "format": 1},
        },
    }
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    flags = ["--samples=1", "--limit=1", "--max-tokens=2"]
    assert run_eval("addition", run, out, *flags) == 2
    assert "has no model/ yet" in capsys.readouterr().err
    assert Settings.from_options(data=["addition"], out=out, model=str(run / "exports/step_3")).stop == ("</answer>",)
    assert "--stop, its wording, --require-box. Give the same" in caplog.text

    shutil.copytree(tiny_models("qwen_base"), run / "model")
    assert run_eval("addition", run, out, *flags) == 0
    protocol = summary_of(out)["protocol"]
    assert protocol.items() >= {"template": template, "stop": ["</answer>"], "require_box": True}.items()
    assert protocol["data"]["addition"]["first_prompt"][-1]["content"].endswith("Be brief.")
    assert samples_of(out)[0]["in_reasoning"]
    assert run_eval("addition", run / "model", out, *flags) == 0
    assert run_eval("addition", run, out / "own", *flags, "--stop=END", "--no-require-box") == 0
    assert summary_of(out / "own")["protocol"].items() >= {"stop": ["END"], "require_box": False}.items()

    shutil.copy(tiny_models() / "model.safetensors", run / "model")
    assert run_eval("addition", run, out, *flags) == 2
    assert "weights: " in capsys.readouterr().err


def test_a_model_that_is_absent_or_has_no_template(tiny_models, data, tmp_path, out, capsys):
    assert run_eval(data, tmp_path / "absent", out) == 2
    assert "Set --model" in capsys.readouterr().err
    base = shutil.copytree(tiny_models("qwen_base"), tmp_path / "base", ignore=shutil.ignore_patterns("*.jinja"))
    assert run_eval(data, base, out) == 2
    assert "--template" in capsys.readouterr().err
    assert run_eval(data, base, out, "--template=Q: {{ prompt }} A:", "--samples=1", "--max-tokens=2") == 0


@pytest.fixture
def four_gpus_and_vllm(tmp_path, monkeypatch):
    folder = tmp_path / "packages/vllm/entrypoints/cli"
    folder.mkdir(parents=True)
    for package in (folder, *folder.parents[:2]):
        (package / "__init__.py").touch()
    shutil.copy(ROOT / "tests/support/eval_vllm.py", folder / "main.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"))
    monkeypatch.setattr("nanoverl.evaluation.engines.find_spec", lambda name: sys.__spec__)
    monkeypatch.setattr("nanoverl.config.device.count_gpus", lambda: 4)


def test_vllm_is_started_asked_in_tokens_and_stopped(four_gpus_and_vllm, tiny_models, data, out, monkeypatch):
    model = tiny_models()
    ids = tokenizer_of(model).encode("hm</think>\\boxed{2}<｜end▁of▁sentence｜>", add_special_tokens=False)
    monkeypatch.setenv("STAND_IN_TOKENS", json.dumps(ids))
    for _ in range(2):  # the second time, there is nothing to start it for
        assert run_eval(data, model, out, "--samples=1", "--tensor-parallel-size=2", "--max-tokens=100") == 0
    started, *requests = map(json.loads, (out / "vllm.log").read_text().splitlines())
    prompts = prompt_ids(data, model)
    expected = {"model": str(model), "host": "127.0.0.1", "data_parallel_size": 2, "tensor_parallel_size": 2}
    assert started.items() >= (expected | {"max_model_len": max(map(len, prompts)) + 100}).items()
    assert started["flashinfer"] == "0"  # its sampler needs the CUDA toolkit
    assert sorted(body["prompt"] for body in requests) == sorted(prompts)
    assert {each["response"] for each in samples_of(out)} == {"hm</think>\\boxed{2}"}
    assert results_of(out).items() >= {"pass@1": 1 / 3, "mean_tokens": len(ids)}.items()
    assert not psutil.pid_exists(started["pid"])


def test_vllm_on_a_cpu_has_to_be_installed(tiny_models, data, out, capsys):
    assert run_eval(data, tiny_models(), out, "--cpu-sampler=vllm") == 2
    assert "vLLM is not installed" in capsys.readouterr().err


def test_vllm_that_cannot_start(four_gpus_and_vllm, tiny_models, data, out, capsys):
    assert run_eval(data, tiny_models(), out, "--tensor-parallel-size=8") == 2
    assert run_eval(data, tiny_models(), out) == 1
    assert "CUDA out of memory" in capsys.readouterr().err


def test_ctrl_c_does_not_wait_for_the_batch(tiny_models, data, out, monkeypatch):
    from nanoverl.generation import local, sampler

    steps, draw = [], sampler._draw

    def interrupting(*arguments):
        steps.append(None)
        if len(steps) == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return draw(*arguments)

    monkeypatch.setattr(sampler, "_draw", interrupting)
    monkeypatch.setattr(local, "end_token_ids", lambda *_: frozenset())
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        assert run_eval(data, tiny_models(), out, "--samples=1", "--max-tokens=5000") == 130
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(steps) < 5000 and not samples_of(out)
