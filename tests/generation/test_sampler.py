"""The CPU sampler against transformers' own forward pass, and the CPU server against vLLM's rules."""

import asyncio
import copy
from collections import Counter
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf

from nanoverl.generation.text import end_token_ids, response_text

pytestmark = pytest.mark.slow

PROMPTS = [(5, 6, 7, 8, 9), (10,), (5, 6, 7, 8, 9), (0, 0, 3)]


@pytest.fixture(scope="module")
def loaded(tiny_models):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = tiny_models("qwen_instruct")
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def draw(loaded, prompts, seeds, ends=(), **settings):
    from nanoverl.generation.sampler import Sampling, sample

    return sample(*loaded, prompts, seeds, Sampling(**settings), frozenset(ends))


def logits_of(loaded, ids):
    import torch

    model, tokenizer = loaded
    return model(torch.tensor([ids])).logits[0, :, : len(tokenizer)].detach()


def test_a_frozen_head_is_one_product_for_all_prompts(loaded):
    import torch

    model, tokenizer = copy.deepcopy(loaded[0]).requires_grad_(False), loaded[1]
    with torch.profiler.profile(record_shapes=True) as profile:
        draw((model, tokenizer), PROMPTS, range(4), max_tokens=1)
    products = [each for each in profile.events() if each.name in ("aten::mm", "aten::bmm")]
    assert [each.name for each in products if each.input_shapes[1][-1] == model.config.vocab_size] == ["aten::mm"]


def test_log_probs_are_the_models_as_rows_finish_at_different_times(loaded):
    completions = draw(loaded, PROMPTS, range(4), ends=range(0, 259, 6), max_tokens=12, temperature=0.7)
    assert len({len(each.token_ids) for each in completions}) > 1
    for prompt, each in zip(PROMPTS, completions, strict=True):
        log_probs = (logits_of(loaded, [*prompt, *each.token_ids])[len(prompt) - 1 :] / 0.7).log_softmax(-1)
        assert each.log_probs == pytest.approx(
            [log_probs[at, token].item() for at, token in enumerate(each.token_ids)], abs=1e-4
        )
        assert each.token_ids[-1] % 6 == 0 or len(each.token_ids) == 12


def test_a_sample_depends_on_its_seed_and_not_on_its_neighbours(loaded):
    together = draw(loaded, PROMPTS, range(4), max_tokens=8)
    assert draw(loaded, PROMPTS[2:3], [2], max_tokens=8)[0].token_ids == together[2].token_ids != together[0].token_ids


@pytest.mark.parametrize("settings", [{"top_k": 3}, {"top_p": 0.1}, {"top_k": 20, "top_p": 0.3}])
def test_top_k_and_top_p_draw_from_the_distribution_that_transformers_gives(loaded, settings):
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    logits = TopKLogitsWarper(settings.get("top_k", 999))(None, logits_of(loaded, [10]))
    expected = TopPLogitsWarper(settings.get("top_p", 1.0))(None, logits)[0].softmax(-1)
    counts = Counter(each.token_ids[0] for each in draw(loaded, [(10,)] * 3000, range(3000), max_tokens=1, **settings))
    assert set(counts) == set(expected.nonzero()[:, 0].tolist())
    assert all(abs(count / 3000 - expected[token]) < 0.03 for token, count in counts.items())


def test_text_keeps_tags_and_the_stop_string_and_drops_other_special_tokens(tiny_models):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_models("qwen_instruct"))
    tokenizer.add_tokens(["</think>"], special_tokens=True)
    ids = tokenizer.encode("a</think>b</answer>c<|im_end|>")
    assert response_text(tokenizer, ids) == "a</think>b</answer>c"
    assert response_text(tokenizer, ids, ["zz", "</answer>"]) == "a</think>b</answer>"


def generate(tiny_models, params, steps=("load", "wake_up")):
    from transformers import AutoModelForCausalLM
    from verl.workers.config import HFModelConfig, RolloutConfig

    from nanoverl.plugin.cpu.server import CpuServer

    async def ask():
        config = RolloutConfig(name="transformers", dtype="float32", response_length=6)
        server = CpuServer(
            config, HFModelConfig(path=str(tiny_models()), override_config={"attn_implementation": "sdpa"})
        )
        weights = dict(AutoModelForCausalLM.from_pretrained(tiny_models(), dtype="float32").named_parameters())
        for step in steps:
            await (server.load_weights(weights, 0) if step == "load" else getattr(server, step)())
        return await server.generate("id", [1, 2], params)

    return asyncio.run(ask())


def test_the_server_says_only_completed_at_the_length_limit(tiny_models):
    output = generate(tiny_models, {"temperature": 1.0, "logprobs": True, "ignore_eos": True})
    assert (len(output.token_ids), len(output.log_probs), output.stop_reason) == (6, 6, "completed")


@pytest.mark.parametrize(
    "params", [{"stop_strings": ["a"]}, {"stop": OmegaConf.create(["a"])}, {"stop": [""]}, {"top_p": 0}, {"top_k": -2}]
)
def test_the_server_rejects_what_vllm_rejects(tiny_models, params):
    with pytest.raises((TypeError, ValueError)):
        generate(tiny_models, params)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [(["load"], "asleep"), (["wake_up"], "any weights"), (["load", "wake_up", "sleep", "wake_up"], "any weights")],
)
def test_the_server_refuses_to_generate_asleep_or_after_a_missed_sync(tiny_models, steps, cause):
    with pytest.raises(RuntimeError, match=cause):
        generate(tiny_models, {}, steps)


def test_the_server_samples_alike_after_a_sleep_and_a_sync(tiny_models):
    before = generate(tiny_models, {"logprobs": True})
    assert generate(tiny_models, {"logprobs": True}, ["load", "wake_up", "sleep", "load", "wake_up"]) == before


def test_end_ids_are_those_of_the_tokenizer_and_the_generation_config():
    tokenizer = SimpleNamespace(eos_token_id=1)
    assert end_token_ids(tokenizer, SimpleNamespace(eos_token_id=[2, 3])) == {1, 2, 3}
    assert end_token_ids(tokenizer, None) == {1}
