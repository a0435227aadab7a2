"""Which rows `check` looks at, and which of them a run trains on."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from run_tools import A, prepared, small, sums

from nanoverl.check import check_inputs
from nanoverl.config import compose
from nanoverl.config.environment import prepare_process, restoring_environment
from nanoverl.data.presets import PRESETS
from nanoverl.errors import InputError
from nanoverl.runs.resume import _require_same

pytestmark = pytest.mark.slow


def checked(recipe, *overrides):
    composed = compose(recipe, overrides)
    with restoring_environment():
        prepare_process(composed.config)
        return check_inputs(composed)


def errors(findings):
    return [each for each in findings if each.level == "error"]


def test_checking_changes_neither_config(tmp_path, tiny_models):
    """Without a model, verl's critic can't be validated, and the run must keep it all the same."""
    settings = small(
        "hdfs://models/tiny", prepared(tmp_path, "train", sums(8)), prepared(tmp_path, "val", sums(2, start=50))
    )
    settings += ["algorithm.adv_estimator=gae", "critic.ppo_mini_batch_size=4"]
    plan, findings = checked("deepscaler_8k", *settings)
    assert errors(findings) == []
    assert plan.as_given == compose("deepscaler_8k", settings).config
    assert plan.config.critic.enable is None


@pytest.mark.parametrize("drawing", ["data.seed=1", "data.seed=2", "data.seed=null", "data.shuffle=false"])
def test_max_samples_checks_the_rows_that_verl_takes(tmp_path, tiny_models, drawing):
    from transformers import AutoTokenizer
    from verl.utils.dataset.rl_dataset import RLHFDataset

    rows = pq.read_table(prepared(tmp_path, "train", sums(40))).to_pylist()
    rows[8:] = [row | {"reward_model": {"style": "rule", "ground_truth": ""}} for row in rows[8:]]
    pq.write_table(pa.Table.from_pylist(rows), file := tmp_path / "some_bad.parquet")
    sizes = small(tiny_models(), file, prepared(tmp_path, "val", sums(2, start=50)))
    plan, findings = checked("deepscaler_8k", *sizes, "data.train_max_samples=8", drawing)

    tokenizer = AutoTokenizer.from_pretrained(tiny_models())
    taken = RLHFDataset(str(file), tokenizer, plan.config.data, max_samples=8).dataframe
    bad = sum(not row["reward_model"]["ground_truth"] for row in taken)
    assert (bad == 0) == (drawing == "data.shuffle=false")
    assert [(each.code, each.message.split(" golds")[0]) for each in errors(findings)] == [
        ("golds-ungradable", f"{bad} of 8")
    ] * (bad > 0)
    assert plan.config.data.seed is not None


@pytest.mark.parametrize("change", ["data.seed=2", "data.shuffle=false"])
def test_a_resume_that_would_draw_other_rows_is_refused(tmp_path, tiny_models, change):
    files = prepared(tmp_path, "train", sums(40)), prepared(tmp_path, "val", sums(2, start=50))
    settings = [*small(tiny_models(), *files), "data.train_max_samples=8"]
    first, second = (checked("deepscaler_8k", *settings, last)[0].identity for last in ("data.seed=1", change))
    with pytest.raises(InputError, match="other-data"):
        _require_same(tmp_path, first, second)
    _require_same(tmp_path, first, first)
    _require_same(tmp_path, {key: value for key, value in first.items() if key != "taken_digest"}, first)  # format 1


@pytest.mark.parametrize("recipe", ["instruct_math", "instruct_math_remote"])
def test_presets_that_overlap_are_trained_on_without_the_shared_problems(
    tmp_path, monkeypatch, tiny_models, outside_data, recipe
):
    """Folders with the real rows stand in for the hub."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOVERL_DATA", str(tmp_path / "home"))
    sources = {"deepscaler": "deepscaler_train_aime.json", "math_500": "math500.jsonl"}
    for name, file in sources.items():
        (folder := tmp_path / PRESETS[name].hub_id).mkdir(parents=True)
        source = outside_data / "problems" / file
        shutil.copy(source, folder / f"{next(iter(PRESETS[name].splits.values()))}{source.suffix}")
    (folder := tmp_path / PRESETS["aime24"].hub_id).mkdir()
    (folder / "train.json").write_text(json.dumps(sums(2)))

    def trained(*more):
        plan, findings = checked(recipe, f"{A}.model.path={tiny_models('qwen_instruct')}", *more)
        assert errors(findings) == []
        files = plan.config.data.train_files[0], plan.config.data.val_files[0]
        return findings, *({row[-1]["content"] for row in pq.read_table(file)["prompt"].to_pylist()} for file in files)

    (findings, kept, asked), (_, whole, _) = trained(), trained("nanoverl.allow_overlap=true")
    assert len(whole - kept) == 3 and whole & asked and not kept & asked
    assert any(each.code == "overlap-removed" and "3 validation problem(s)" in each.message for each in findings)
