import json

import pytest

from nanoverl.cli import main

ROWS = [
    {"id": 1, "prompt": "a", "response": "\\boxed{7}", "gold": "7", "correct": False},
    {"id": 2, "prompt": "b", "response": "So it is 8.", "gold": 7},
    {"id": 3, "prompt": "a", "response": "\\boxed{7}, surely", "gold": "7"},
    {"id": 4, "prompt": "c", "response": None, "gold": None},
]


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))

    def run(*arguments, file="in.jsonl"):
        assert main(["score", file, "--out", "out.jsonl", *arguments]) == 0
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    return run


def test_rows_keep_their_order_and_columns(score, capsys):
    rows = score()
    assert [(row["id"], row["status"], row["total"]) for row in rows] == [
        (1, "correct", 1),
        (2, "wrong", 0),
        (3, "correct", 1),
        (4, "bad_gold", None),
    ]
    assert (rows[0]["correct"], rows[0]["input_correct"], rows[1]["extracted"]) == (True, False, "8")
    assert "4 rows: 2 correct (50.0%)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "totals"),
    [
        (["--rubric", "{accuracy: 1, length: 1}"], [1.5, 0, 0.5, None]),
        (["--recipe", "quickstart", "nanoverl.rewards.finished=2"], [2.8, 2, 2.8, None]),
        (["nanoverl.rewards.accuracy=3"], [3, 0, 3, None]),
        (["--in-reasoning"], [0, 0, 0, None]),
    ],
)
def test_the_rubric_can_be_given_or_come_from_a_recipe(score, arguments, totals):
    assert [row["total"] for row in score(*arguments)] == totals


def test_parquet_and_a_saved_spreadsheet_score_alike(score, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"response": ["\\boxed{7}", "\\boxed{7}"], "gold": ["007", "1/7"]}), "in.parquet")
    (tmp_path / "in.csv").write_bytes(b"\xef\xbb\xbfResponse;Gold \r\n\\boxed{7};007\r\n\\boxed{7};1/7\r\n\r\n")
    for file in ("in.parquet", "in.csv"):
        assert [row["correct"] for row in score(file=file)] == [True, False]


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ('{"text": "x", "gold": "1"}', [], "row 1: a row needs one of the columns response"),
        ("response;gold\nx;1\nx;2,5", [], "row 2: the gold '2,5' may have a decimal comma"),
        ('{"response": "x"}', [], "row 1: a row needs one of the columns gold"),
        ('{"response": "x", "gold": 1}\n{"resp', [], "row 2"),
        ('{"response": "x", "gold": 1}', ["--rubric", "{acuracy: 1}"], "Did you mean accuracy?"),
        ('{"response": "x", "gold": 1}', ["--rubric", "{accuracy"], "can't read the rubric"),
        ('{"response": "x", "gold": 1}', ["--rubric", "{length: 1}"], "rows need one of: group"),
        ('{"response": "x", "gold": 1}', ["data.seed=1"], "no effect on scoring"),
    ],
)
def test_bad_input_is_named_and_the_earlier_output_stays(tmp_path, capsys, text, arguments, message):
    source, out = tmp_path / ("in.jsonl" if text.startswith("{") else "in.csv"), tmp_path / "out.jsonl"
    source.write_text(text)
    out.write_text("earlier")
    assert main(["score", str(source), "--out", str(out), *arguments]) == 2
    assert message in capsys.readouterr().err
    assert out.read_text() == "earlier"


def test_code_rows_are_scored_by_default_and_keep_their_limits_through_prepare(score, tmp_path):
    from nanoverl.data.prepare import prepared_rows

    row = {"problem": "Print a third.", "official_tests": [{"input": "", "output": "0.333"}], "tolerance": 0.01}
    (tmp_path / "code.jsonl").write_text(json.dumps(row))
    (prepared,), _ = prepared_rows("code.jsonl")
    rows = [prepared | {"response": f"```python\nprint(1 / {n})\n```"} for n in (3, 4)]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [each["total"] for each in score()] == [1, 0]
