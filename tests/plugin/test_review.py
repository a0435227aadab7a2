"""What the trainers decide in a step, with no verl."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_tools import A

from nanoverl import Rollout, Rubric, RunError, Score
from nanoverl.config import compose
from nanoverl.config.schedule import apply_schedule
from nanoverl.plugin.review import RECORD, Review, extra_info, scored_rows, with_group_terms
from nanoverl.plugin.saves import Saves
from nanoverl.plugin.shortcuts import Shortcuts
from nanoverl.rewards.summary import Scored
from nanoverl.runs.folder import STOP
from nanoverl.runs.rollouts import read_rollouts


@pytest.fixture
def config(tmp_path):
    return lambda *more: compose("deepscaler_8k", [f"trainer.default_local_dir='{tmp_path}'", *more]).config


def rows(**groups):
    return [
        Scored(name, Rollout(response=""), Score(total, {}, "error" if total is None else "wrong", None, {"t": "down"}))
        for name, totals in groups.items()
        for total in totals
    ]


def test_these_objects_need_neither_verl_nor_torch():
    program = "import sys, nanoverl.plugin.review, nanoverl.plugin.saves; print({'verl', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("override", "silent"),
    [
        ("algorithm.adv_estimator=grpo", {2, 3, 4, 5, 6}),
        ("algorithm.use_kl_in_reward=true", {2, 5, 6}),
        ("algorithm.adv_estimator=gae", {2, 6}),
    ],
)
def test_which_rollouts_have_nothing_to_teach(config, override, silent):
    step = rows(mixed=[0, 1, None], flat=[0.1 + 0.2, 0.3], lone=[1, None])
    assert Review(config(override), 1).without_signal(step) == silent


@pytest.mark.parametrize(("mask_truncated", "masked"), [(True, {1, 2}), (False, {1})])
def test_which_rollouts_are_in_no_loss(config, mask_truncated, masked):
    review = Review(config(f"nanoverl.mask_truncated={mask_truncated}"), 1)
    assert review.masked(rows(one=[1, None, 0]), [False, False, True]) == masked


def test_lost_rollouts_count_as_failures_and_the_step_is_kept_for_reading(config, tmp_path):
    review, step = Review(config(), 7), rows(one=[1, 0, None, None])
    review.stop_on_failures(step)
    assert not list(read_rollouts(tmp_path))
    with pytest.raises(RunError, match="step 7: 3 of 5 rollouts"):
        review.stop_on_failures(step, lost=1)
    assert [row["step"] for row in read_rollouts(tmp_path)] == [7] * 4


@pytest.mark.parametrize("recomputed", [-2.0, np.nan])
def test_a_sampler_with_other_weights_stops_the_run(config, recomputed):
    review, sampled, mask = Review(config(), 1), np.array([-1.0, -1.0]), np.array([1, 0])
    assert review.check_sampler(sampled, np.array([-1.25, recomputed]), mask) == {"training/sampler_kl": 0.25}
    with pytest.raises(RunError, match="max_sampler_kl"):
        review.check_sampler(sampled, np.array([recomputed, -1.0]), mask)


def test_group_terms_compare_the_samples_of_one_prompt_wherever_they_stand(config):
    rubric, rollouts = Rubric({"length": 1}), [Rollout(response="1" + " " * size, gold="1") for size in (0, 5, 2, 3)]
    records = [extra_info(config(), {}, each, rubric.score(each))[RECORD] for each in rollouts]
    assert [row.score.total for row in with_group_terms(rubric, scored_rows("abab", records))] == [0.5, -0.5, -0.5, 0.5]


def test_verls_filter_finds_its_metric_on_every_rollout(config):
    settings = config("algorithm.filter_groups.metric=level")
    scores = [Score(2.0, {"custom": 2.0}, "ungraded", extras={"level": 3.0}), Score(None, {"custom": None}, "error")]
    infos = [extra_info(settings, {}, Rollout(response=""), score) for score in scores]
    assert [(info["level"], info["acc"], info["custom"]) for info in infos] == [(3, 2, 2), (0, 0, 0)]


def test_a_request_to_stop_waits_for_a_step_and_moves_its_save_forward(config, tmp_path):
    saves = Saves(settings := config("trainer.total_training_steps=5", "trainer.save_freq=0.5"))
    assert (apply_schedule(settings, rows=10_000), settings.trainer.save_freq) == (5, 3)
    (tmp_path / STOP).touch()
    assert not saves.stop_is_due()
    saves.after_update(1)
    assert (saves.stop_is_due(), saves.unsaved, settings.trainer.save_freq) == (True, True, 1)


def test_a_failed_save_leaves_no_half_checkpoint(config, tmp_path):
    with pytest.raises(RunError, match="is full"), Saves(config()).saving(2, {}):
        assert (tmp_path / "global_step_2").is_dir()
        raise OSError("No space left on device")
    assert not (tmp_path / "global_step_2").exists()


MICRO_BATCHES_OF_TWO = [f"{A}.actor.use_dynamic_bsz=false", f"{A}.actor.ppo_micro_batch_size_per_gpu=2"]


@pytest.fixture(scope="module")
def shortcuts():
    return Shortcuts(compose("r1_zero_math", MICRO_BATCHES_OF_TWO).config)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 99)), min_size=12, max_size=12), st.integers(1, 3))
def test_the_rows_to_train_hold_every_gradient_and_divide_among_the_ranks(shortcuts, step, ranks):
    has_gradient, lengths = zip(*step, strict=True)
    kept = shortcuts.rows_to_train(has_gradient, lengths, ranks)
    assert {row for row in range(12) if has_gradient[row]} <= set(kept)
    assert len(kept) % (2 * ranks) == 0
    assert 0 < len(kept) < max(sum(has_gradient), 1) + 2 * ranks
