"""Less work must give the same gradient. test_stock_verl.py has two ranks and dynamic micro-batches."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from quiz import overrides
from run_tools import NANOVERL, NO_SHORTCUTS, A, checkpoint_gradients, launch

from nanoverl.config import compose
from nanoverl.plugin.shortcuts import why_recompute_log_probs, why_train_on_all_rollouts


@pytest.mark.parametrize(
    ("override", "skips_rollouts", "skips_pass"),
    [
        (f"{A}.actor.loss_agg_mode=seq-mean-token-mean", True, True),
        (f"{A}.actor.use_kl_loss=true", False, True),
        (f"{A}.actor.entropy_coeff=0.001", False, True),
        (f"{A}.actor.policy_loss.loss_mode=kl_cov", False, True),
        (f"{A}.actor.loss_agg_mode=seq-mean-token-sum-norm", False, True),
        (f"{A}.actor.ppo_epochs=2", True, False),
        ("algorithm.use_kl_in_reward=true", True, False),
        ("algorithm.rollout_correction.rollout_is=token", True, False),
        (f"{A}.actor.ppo_mini_batch_size=16", False, False),
        ("trainer.v1.trainer_mode=colocate_async", False, False),
        (NO_SHORTCUTS[0], False, True),
        (NO_SHORTCUTS[1], True, False),
    ],
)
@pytest.mark.slow
def test_each_shortcut_is_taken_only_where_it_is_exact(override, skips_rollouts, skips_pass):
    config = compose("r1_zero_math", [override]).config
    assert (why_train_on_all_rollouts(config) is None) == skips_rollouts
    assert (why_recompute_log_probs(config) is None) == skips_pass


@pytest.mark.slow
@pytest.mark.full
@pytest.mark.trains
def test_the_shortcuts_keep_the_gradient_vector(tmp_path, model):
    """Half the groups are flat in steps 1 and 2, and all in step 3. With lr 0, both runs draw the same rollouts."""
    settings = overrides(tmp_path, model, modes=["flat", "plain"] * 4 + ["flat"] * 4)
    settings += [f"{A}.rollout.dtype=float32", f"{A}.actor.optim.lr=0", f"{A}.actor.optim.clip_grad=1e9"]
    settings += [f"{A}.actor.ppo_micro_batch_size_per_gpu=4", f"{A}.actor.loss_agg_mode=seq-mean-token-mean"]
    settings += ["nanoverl.rewards.finished=null", "nanoverl.mask_truncated=true", "trainer.total_training_steps=3"]
    outcomes = []
    for name, more in (("short", []), ("stock", NO_SHORTCUTS)):
        (tmp_path / name).mkdir()
        outcomes.append(launch(tmp_path / name, *NANOVERL, "train", "quickstart", *settings, *more).succeeded())
    short, stock = (checkpoint_gradients(each.run / "global_step_3") for each in outcomes)
    assert stock.norm() > 0.01
    assert (short - stock).norm() < 1e-5 * stock.norm()
    for ours, theirs in zip(outcomes[0].metrics[1:], outcomes[1].metrics[1:], strict=True):
        assert ours["actor/grad_norm"] == pytest.approx(theirs["actor/grad_norm"], rel=1e-5)
        assert ours["training/tokens_skipped"] > 0.4
        assert ("actor/entropy" in ours, "actor/entropy" in theirs) == (ours["step"] == 1, True)


ROWS = st.lists(st.tuples(*[st.lists(st.integers(1, 2), min_size=1, max_size=5)] * 2), min_size=1, max_size=5)


@pytest.mark.slow
@settings(max_examples=25)
@given(rows=ROWS, temperature=st.sampled_from([1.0, 0.6]))
def test_a_prefix_tree_gives_each_row_its_own_values_and_gradient(tiny_models, rows, temperature):
    import torch
    from transformers import AutoModelForCausalLM

    from nanoverl.plugin.cpu.prefix_tree import build_tree

    model, expected = AutoModelForCausalLM.from_pretrained(tiny_models()), {"log_probs": [], "entropy": []}
    for prompt, response in rows:
        logits = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1]
        policy = torch.distributions.Categorical(logits=logits / temperature)
        for name, values in (("log_probs", policy.log_prob(torch.tensor(response))), ("entropy", policy.entropy())):
            expected[name] += [torch.zeros(len(prompt) - 1), values, torch.zeros(1)]
    expected = {name: torch.cat(parts) for name, parts in expected.items()}
    tree = build_tree([prompt + response for prompt, response in rows], [len(response) for _, response in rows])
    found = tree.token_values(model(**tree.model_inputs).logits[0], temperature, with_entropy=True)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    slopes = [torch.autograd.grad(each["log_probs"].sum(), list(model.parameters())) for each in (found, expected)]
    torch.testing.assert_close(*slopes, rtol=1e-3, atol=1e-3)
