"""verl's own loop under nanoverl's, with a scripted model: each way in which it could lose or corrupt the signal."""

import asyncio
import itertools
import json
from types import SimpleNamespace

import my_tools
import pytest
from eval_server import Server
from run_tools import A, prepared, sums
from tool_quiz import TEMPLATE, call, result

from nanoverl.config import compose
from nanoverl.errors import Mistakes
from nanoverl.plugin.shortcuts import Shortcuts

pytestmark = pytest.mark.slow

TURNS = f"{A}.rollout.multi_turn"
BLOCK, END = f"{TURNS}.format=code_block", "<|im_end|>"


@pytest.fixture
def roll(tiny_models):
    from nanoverl.plugin.loop_trial import make_loop, scripted_server
    from nanoverl.plugin.preflight import load_model_config

    def run(script, *overrides, family="qwen_instruct", template=TEMPLATE, model_type=None, **row):
        settings = [f"{A}.model.path={tiny_models(family)}", "nanoverl.tools=[python]", "data.max_response_length=900"]
        config = compose("quickstart", [*settings, *overrides]).config
        model = load_model_config(config)
        model.tokenizer.chat_template = template or model.tokenizer.chat_template
        model.hf_config.model_type = model_type or model.hf_config.model_type

        async def roll_out():
            loop = make_loop(config, model, "nanoverl", "", scripted_server(model.tokenizer, script))
            return await loop.run(
                {"logprobs": True}, raw_prompt=[{"role": "user", "content": "Q"}], global_steps=1, **row
            )

        output = asyncio.run(roll_out())
        assert output.response_logprobs == [-float(own) for own in output.response_mask]
        pairs = itertools.groupby(zip(output.response_ids, output.response_mask, strict=True), key=lambda pair: pair[1])
        texts = [model.tokenizer.decode([token for token, _ in stretch]) for _, stretch in pairs]
        return SimpleNamespace(texts=texts, turns=output.num_turns, **output.extra_fields)

    return run


@pytest.mark.parametrize("model_type", ["qwen2", "llama"])
def test_a_result_stands_between_the_turns_as_the_template_has_it(roll, model_type):
    script = [call("print(3-2)", "hermes"), f"Done{END}"]
    rolled = roll(script, model_type=model_type, extra_info={"tool_selection": ["another"]})
    assert rolled.texts == [script[0], result("1", "hermes"), script[1]] and not rolled.truncated


def test_a_turn_that_a_stop_string_ends_is_closed_outside_the_mask(roll):
    said = call("print(1)", "hermes")
    rolled = roll([said, f"Done{END}"], "nanoverl.stop=['</tool_call>']")
    assert rolled.texts[:2] == [said.removesuffix(END), END + result("1", "hermes")]


def test_a_code_block_stops_the_model_before_it_makes_up_the_output(roll):
    program = call("print(2)", "code_block")
    script = [
        "A:\n```\nignored",
        "1 2\n```\nignored",
        program + "```output\n3",
        f"```python\nprint(4)\n```{END}",
        f"Done{END}",
    ]
    rolled = roll(script, BLOCK, f"{TURNS}.max_assistant_turns=3")
    first, second = f"A:\n```\n1 2\n```\n{program}", "```python\nprint(4)\n```"
    assert rolled.texts == [first, result("2", "code_block"), second, "\n" + result("4", "code_block"), f"Done{END}"]
    assert [turn["content"] for turn in rolled.tool_turns] == [first, "2", second, "4", "Done"]
    assert not rolled.truncated


def test_r1_distill_calls_from_within_its_reasoning(roll):
    script = [call("print(2)", "code_block"), "</think>2<｜end▁of▁sentence｜>"]
    assert roll(script, BLOCK, family="r1_distill", template=None).texts == [
        script[0],
        result("2", "code_block"),
        script[1],
    ]


def test_an_unreadable_call_is_no_final_answer_and_no_call_is_dropped_in_silence(roll):
    three = call("print(1)", "hermes").removesuffix(END) * 3 + END
    rolled = roll([f"<tool_call>{{print}}</tool_call>{END}", three, f"Done{END}"], f"{TURNS}.max_parallel_calls=2")
    outcomes = [turn.get("calls", turn.get("failed")) for turn in rolled.tool_turns]
    assert outcomes == [0, True, 2, False, False, True, 0]
    assert "can't be read" in rolled.texts[1] and "at most 2" in rolled.texts[3]


@pytest.mark.parametrize(
    ("limit", "turns"),
    [
        (f"{TURNS}.max_assistant_turns=2", 3),
        (f"{TURNS}.max_user_turns=2", 5),
        ("nanoverl.stop=[]", 15),  # verl's default is no limit
        ("data.max_response_length=30", 1),  # the result does not fit
        ("data.max_response_length=23", 1),  # nor would any
        ("data.max_response_length=50", 3),  # the second turn is cut off
        (f"{A}.rollout.max_model_len=70", 3),
    ],
)
def test_a_rollout_that_runs_out_of_turns_or_tokens_is_truncated_and_ends_with_the_models_words(roll, limit, turns):
    rolled = roll(itertools.repeat(call("print(1)", "code_block")), BLOCK, limit)
    assert rolled.truncated and len(rolled.texts) == len(rolled.tool_turns) == turns


def test_a_dead_sandbox_or_a_broken_tool_makes_the_rollout_an_error(roll):
    with Server() as server:
        dead = roll([call("1", "hermes")], f"nanoverl.tools=[{{fn: python, sandbox: '{server.url}'}}]")
    said = f'<tool_call>{{"name": "on_cue", "arguments": {{"cue": "raise"}}}}</tool_call>{END}'
    for rolled in (dead, roll([said], f"nanoverl.tools={my_tools.__file__}:on_cue")):
        score = rolled.reward_extra_info["nanoverl"]["score"]
        assert (score["total"], score["status"], [*score["failures"]]) == (None, "error", ["tool"])


def test_another_of_verls_formats_is_read_by_verls_parser(roll):
    said = f"<tool_call>\n<function=python>\n<parameter=code>\nprint(5)\n</parameter>\n</function>\n</tool_call>{END}"
    assert roll([said, f"Done{END}"], f"{TURNS}.format=qwen3_coder").texts[1] == result("5", "hermes")


def test_the_shortcuts_stay_on_and_the_users_limits_stand():
    config = compose("quickstart", ["nanoverl.tools=python", f"{TURNS}.max_tool_response_length=256"]).config
    limits = config.actor_rollout_ref.rollout.multi_turn
    assert (limits.max_tool_response_length, limits.max_parallel_calls, limits.max_assistant_turns) == (256, 4, 8)
    assert Shortcuts(config).on_policy and Shortcuts(config).skips_rows


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        (f"{TURNS}.function_tool_path=tools.py", "two-kinds-of-tools"),
        (f"{A}.rollout.agent.default_agent_loop=mine", "tools-unused"),
        ("nanoverl.tools.deadline=3", "wrong-kind"),
        (f"{TURNS}.max_parallel_calls=0", "out-of-range"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(setting, code):
    with pytest.raises(Mistakes) as raised:
        compose("quickstart", ["nanoverl.tools=[python]", setting])
    assert code in [each.code for each in raised.value.findings]


@pytest.fixture
def with_tools(check, tmp_path):
    settings = {"nanoverl": {"tools": ["python"]}, A: {"model": {"custom_chat_template": TEMPLATE}}}
    (recipe := tmp_path / "tools.yaml").write_text(json.dumps({"defaults": ["quickstart", "_self_"], **settings}))
    return lambda *more: check("data.max_response_length=900", *more, recipe=str(recipe), family="qwen_instruct")


def test_check_runs_a_call_through_the_real_template(with_tools):
    result = with_tools()
    assert result.code == 0 and "Tools: python" in result.out, result.err
    assert not {"tool-not-shown", "turns-differ", "results-too-long"} & set(result.warnings)
    assert "tool-not-shown" in with_tools(f"{A}.model.custom_chat_template=null").warnings
    blind = "{% for m in messages if m.role != 'tool' %}{{ m.content }}{% endfor %}"
    assert set(with_tools(f'{A}.model.custom_chat_template="{blind}"').errors) == {"result-not-shown"}


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        (["nanoverl.tools=[absent.py:search]"], "bad-tool"),
        ([f"{TURNS}.max_assistant_turns=1"], "one-turn"),
        (["data.max_response_length=100"], "call-fails"),
        (["data.max_prompt_length=36"], "tools-overflow-prompt"),
        ([BLOCK, "data.train_files=code/train.parquet", "nanoverl.rewards.binary_code=1"], "programs-are-calls"),
        (
            ["data.train_files=agents.parquet", "data.val_files=agents.parquet", "nanoverl.allow_overlap=true"],
            "tools-unused",
        ),
    ],
)
def test_check_finds_mistakes_with_tools(with_tools, settings, code):
    assert set(with_tools(*settings).errors) == {code}


def test_the_recipe_for_the_cpu_passes_the_check(check, tmp_path):
    data = prepared(tmp_path, "sums", sums(8))
    result = check(f"data.train_files={data}", "data.max_response_length=200", recipe="tools_small", family="qwen_base")
    assert result.code == 0 and "tool-not-shown" not in result.warnings, result.err
