"""Cleaning, mixtures and the output folder, mostly through the command."""

import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from nanoverl.cli import main
from nanoverl.data import cleaning
from nanoverl.data import prepare as preparing
from nanoverl.data.readers import read_rows
from nanoverl.data.schema import SCHEMA
from nanoverl.data.tokens import count_prompt_tokens
from nanoverl.formats import user_columns

DIRTY = [
    {"problem": "One and one?", "answer": "2"},
    {"problem": "Disputed one?", "answer": "3"},
    {"problem": " ", "answer": "4"},
    {"problem": "One  and one?", "answer": "2.0"},
    {"problem": "No answer?", "answer": ""},
    {"problem": "Disputed one?", "answer": "4"},
    {"problem": "Broken gold?", "answer": r"\frac{1}{"},
    {"problem": "one and one?", "answer": "2"},
]
ENDING = "The answer is m/n, where m and n are relatively prime positive integers. Find m + n."
WALK = "Aya walks 9 kilometres at a steady speed and then rests for t minutes in a shop. How long does the trip take?"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NANOVERL_DATA", str(tmp_path / "home"))


def save(name, rows):
    with open(name, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return name


def numbered(count, word="Say"):
    return [{"problem": f"{word} {number}.", "answer": number, "level": number % 5} for number in range(count)]


def prepare(source, *flags, out="out"):
    assert main(["prepare", str(source), "--out", out, *flags]) == 0


def golds(path="out/train.parquet"):
    return [row["reward_model"]["ground_truth"] for row in read_rows(path)]


def rejected(*keys):
    with open("out/rejected.jsonl") as lines:
        return [tuple(json.loads(line)[key] for key in keys) for line in lines]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def tiny_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = (
        "{% for turn in messages %}{{ turn.role }} {{ turn.content }} {% endfor %}"
        "{% if add_generation_prompt %}assistant {% endif %}{% if think %}<think>{% endif %}"
    )
    return PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template)


@pytest.mark.parametrize("batch_rows", [2, 4096])
def test_every_row_is_accounted_for(tmp_path, capsys, monkeypatch, batch_rows):
    monkeypatch.setattr(cleaning, "BATCH_ROWS", batch_rows)
    prepare(save("dirty.jsonl", DIRTY))
    assert [row["extra_info"]["index"] for row in read_rows("out/train.parquet")] == [0, 1]
    reasons = ["conflict", "empty", "duplicate", "empty", "conflict", "ungradable"]
    assert rejected("row", "reason") == list(enumerate(reasons, 2))
    printed = capsys.readouterr().out
    assert "8 rows in = 2 out + 6 rejected" in printed
    assert "problem from problem; answer from answer\n  user: One and one? Let's think" in printed
    entry = preparing.read_manifest(tmp_path / "out")["train"]
    assert (entry["rows_in"], entry["rows_out"], entry["rows_rejected"]) == (8, 2, 6)
    assert pq.read_schema("out/train.parquet").metadata[b"nanoverl.format"] == b"1"


def test_a_benchmark_keeps_every_problem(capsys):
    prepare(save("dirty.jsonl", DIRTY), "--split", "test")
    assert golds("out/test.parquet") == [row["answer"] for row in DIRTY if row["problem"].strip()]
    assert "warning: kept 1 ungradable" in capsys.readouterr().out


def test_two_splits_share_a_folder(tmp_path):
    save("dirty.jsonl", DIRTY)
    prepare("dirty.jsonl")
    prepare("dirty.jsonl", "--split", "test")
    prepare("dirty.jsonl")
    assert rejected("output") == [("test",)] + [("train",)] * 6
    assert list(preparing.read_manifest(tmp_path / "out")) == ["test", "train"]
    assert len(golds("out/test.parquet")) == 7


def test_the_same_input_gives_the_same_bytes(tmp_path):
    save("rows.jsonl", numbered(50) + DIRTY)
    for out, seed in [("a", "1"), ("b", "1"), ("c", "2")]:
        prepare("rows.jsonl", "--fraction", "0.5", "--held-out", "0.2", "--seed", seed, out=out)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert golds("a/train.parquet") != golds("c/train.parquet")


def test_an_interrupted_run_leaves_the_earlier_output_whole(tmp_path, monkeypatch):
    prepare(save("rows.jsonl", DIRTY))
    before = contents(tmp_path / "out")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(preparing, "_manifest_entry", interrupt)
    assert main(["prepare", save("rows.jsonl", numbered(3)), "--out", "out"]) == 130
    assert contents(tmp_path / "out") == before


def test_held_out_rows_are_neither_left_stale_nor_written_over_a_test_split(tmp_path, capsys):
    prepare(save("rows.jsonl", numbered(10)), "--held-out", "0.2")
    prepare("rows.jsonl")
    assert not (tmp_path / "out/test.parquet").exists()
    prepare("rows.jsonl", "--split", "test")
    assert main(["prepare", "rows.jsonl", "--out", "out", "--held-out", "0.2"]) == 2
    assert "would replace" in capsys.readouterr().err


def test_a_mixture_of_math_and_code_which_can_be_prepared_again(tmp_path):
    (tmp_path / "mix").mkdir()
    save("mix/sums.jsonl", numbered(100))
    save("mix/code.jsonl", [{"text": f"Return {n}.", "test_list": [f"assert f() == {n}"]} for n in range(10)])
    (tmp_path / "mix/mix.yaml").write_text(
        "seed: 3\nheld_out: 0.2\nsystem-prompt: Hello.\n"
        "sources:\n- {source: sums.jsonl, fraction: 0.5, where: level>=1}\n- code.jsonl\n"
    )
    prepare("mix/mix.yaml")
    train, test = list(read_rows("out/train.parquet")), list(read_rows("out/test.parquet"))
    assert [row["data_source"] for row in train] == ["sums"] * 32 + ["code"] * 8
    assert [row["ability"] for row in test] == ["math"] * 8 + ["code"] * 2
    assert not set(golds()) & set(golds("out/test.parquet"))
    assert sorted(rejected("reason")) == [("filtered",)] * 20 + [("not_sampled",)] * 40
    assert train[0]["prompt"][0] == {"role": "system", "content": "Hello."}
    prepare("out/train.parquet", out="again")
    assert list(read_rows("again/train.parquet")) == train
    prepare("out/train.parquet", "--where", "level=4", out="hard")
    assert {user_columns(row["extra_info"])["level"] for row in read_rows("hard/train.parquet")} == {4}


def test_a_flag_that_a_sources_own_value_overrules_gets_a_warning(tmp_path, caplog):
    save("sums.jsonl", numbered(10))
    (tmp_path / "mix.yaml").write_text("limit: 5\nsources: [{source: sums.jsonl, limit: 2}]\n")
    for flags, warns in (([], False), (["--limit", "2"], False), (["--limit", "1"], True)):
        prepare("mix.yaml", *flags)
        assert len(golds()) == 2 and ("--limit has no effect" in caplog.text) == warns


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [(["level>=3"], "23"), (["level > 2", "Level<10"], "2"), (["topic=algebra,Sets"], "13"), (["topic!=Sets"], "124")],
)
def test_rows_are_filtered_on_a_column(tmp_path, conditions, kept):
    rows = "a b,1,2,Algebra\nc d,2,Level 3,Logic\ne f,3,10,Sets\ng h,4,,\n"
    (tmp_path / "a.csv").write_text("problem,answer,level,topic\n" + rows)
    prepare("a.csv", *(f"--where={condition}" for condition in conditions))
    assert golds() == list(kept)


def test_copies_of_a_benchmark_are_dropped_and_its_boilerplate_is_not():
    save("bench.jsonl", [{"question": text} for text in ["Find 2 + 3.", f"{WALK} {ENDING}"]])
    problems = [
        f"Problem 7. {WALK.upper().replace('9', '$9$')} {ENDING}",
        WALK,
        "find $2+3$",
        "Find 2 * 3.",
        f"Three dice are thrown, and their faces are added. What is the chance that the total is a square? {ENDING}",
    ]
    prepare(save("a.jsonl", [{"problem": text, "answer": 1} for text in problems]), "--decontaminate", "bench.jsonl")
    assert rejected("row", "reason") == [(row, "contaminated") for row in (1, 2, 3)]
    assert "row 2 of bench: 'Aya walks" in rejected("detail")[0][0]


@pytest.mark.slow
def test_prompts_that_are_too_long_under_the_chat_template():
    tokenizer = tiny_tokenizer()
    prompts = [[{"role": "user", "content": "word " * count}] for count in range(600)]
    assert count_prompt_tokens(tokenizer, prompts, think=True) == [count + 3 for count in range(600)]
    tokenizer.save_pretrained("model")
    save("a.jsonl", [{"problem": "word " * count, "answer": count} for count in (7, 8, 9)])
    prepare("a.jsonl", "--model", "model", "--max-prompt-tokens", "10", "--instruction", "")
    assert golds() == ["7", "8"]
    assert rejected("reason", "detail") == [("too_long", "its prompt has 11 tokens, and the limit is 10")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rwos.jsonl"], "Did you mean rows.jsonl?"),
        (["deepscalar"], "Did you mean deepscaler?"),
        (["data/missing.csv"], "is not a file"),
        (["gsm8k:dev"], "one of: train, test"),
        (["rows.jsonl", "--fraction", "2"], "--fraction is 2.0"),
        (["rows.jsonl", "--split", "../up"], "--split is"),
        (["rows.jsonl", "--held-out", "0.01"], "leaves one of the two files empty"),
        (["rows.jsonl", "--max-prompt-tokens", "9"], "needs --model"),
        (["rows.jsonl", "--revision", "main"], "is one file"),
        (["rows.jsonl", "--encoding", "utf-9"], "not an encoding"),
        (["rows.jsonl", "--where", "level>>3"], "Can't read --where"),
        (["rows.jsonl", "--where", "level>9"], "No row of rows.jsonl is left: 5 of 5 are filtered"),
        (["rows.jsonl", "--out", "rows.jsonl"], "takes a folder"),
        (["rejected.jsonl", "--out", "."], "its own source"),
        (["typo.yaml"], "Did you mean fraction?"),
        (["broken.yaml"], "not valid YAML"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, capsys, arguments, message):
    save("rows.jsonl", numbered(5))
    (tmp_path / "typo.yaml").write_text("sources: [{source: rows.jsonl, fracton: 0.5}]")
    (tmp_path / "broken.yaml").write_text("sources: [")
    assert main(["prepare", "--out", "out", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_the_help_and_the_preset_names_load_nothing_heavy():
    code = "import sys, nanoverl.cli.prepare; print({'torch', 'datasets', 'pyarrow', 'sympy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_verl_loads_the_published_sets_and_code_together(outside_data):
    from omegaconf import OmegaConf
    from verl.utils.dataset.rl_dataset import RLHFDataset

    cases = read_rows(outside_data / "code/cases.jsonl")
    code = save("code.jsonl", [{"problem": f"Solve {case['id']}", "tests": case["tests"]} for case in cases])
    sources = [*sorted((outside_data / "problems").iterdir()), code]
    prepared = [preparing.prepare(source, f"out{at}") for at, source in enumerate(sources)]
    for (report,) in (result.sources for result in prepared):
        assert report.rows_out >= 0.99 * report.rows_in
    files = [str(path) for result in prepared for path in result.files]
    assert all(pq.read_schema(file).equals(SCHEMA) for file in files)
    data = RLHFDataset(files, tiny_tokenizer(), OmegaConf.create({"filter_overlong_prompts": False}))
    assert len(data) == sum(result.sources[0].rows_out for result in prepared)
    assert (data[0]["reward_model"]["ground_truth"], data[len(data) - 1]["ability"]) == ("204", "code")


def test_a_limit_keeps_the_first_clean_rows_as_it_does_in_eval():
    prepare(save("rows.jsonl", [{"problem": "", "answer": 1}, *numbered(40)]), "--limit=3")
    assert golds() == ["0", "1", "2"]
    prepare("rows.jsonl", "--fraction=0.5")
    half = golds()
    prepare("rows.jsonl", "--fraction=0.5", "--limit=3")
    assert golds() == half[:3]


@pytest.mark.parametrize("flag", ["--held", "--heldout", "--held_out=0.1"])
def test_a_flag_is_not_abbreviated_and_the_nearest_is_named(capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        main(["prepare", "addition", "--out", "out", flag])
    assert "Did you mean --held-out?" in capsys.readouterr().err
