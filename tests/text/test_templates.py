"""Chat templates give on the device what they give in transformers."""

import datetime
import importlib.util
import json
import re
from functools import cache
from pathlib import Path

import pytest
import rushlight
import torch
import transformers
from rushlight import InputError, UnsupportedError, _native
from rushlight.llm._compile import compile_exported
from rushlight.llm._jinja import tree_of
from rushlight.llm._language import describe
from tiny_models import ASSISTANT, WEATHER, bigram_program, byte_level, chat_tokenizer, scripted_program

# The package trl holds the templates of real models.
REAL = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
WITH_TOOLS = [
    "gemma4",
    "glm4moe",
    "gptoss",
    "lfm2_2_5",
    "llama3_1",
    "mistral_nemo",
    "nemotron_3_nano",
    "olmo3_instruct",
    "qwen2_5",
    "qwen3",
    "qwen3_coder",
]
FAMILIES = [*WITH_TOOLS, "cohere2", "deepseekv3", "gemma3", "phi4", "smollm3"]
OTHERS = sorted({path.stem for path in REAL.glob("*.jinja") if "training" not in path.stem} - {*FAMILIES})

SYSTEM = {"role": "system", "content": "Be brief.\n"}
USER = {"role": "user", "content": ' Größe & "weight" in 東京?'}
ANSWER = {"role": "assistant", "content": "It's large. "}
THOUGHT = {"reasoning_content": "Let me\nsee.", "thinking": "Let me\nsee."}
CALLS = [
    {"id": f"call0000{i}", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    for i, arguments in enumerate([{"city": 'São "P"', "days": 2}, {"city": "12"}])
]
RESULTS = [
    {"role": "tool", "name": "weather", "tool_call_id": each["id"], "content": '{"sky": "clear"}'}
    for each in CALLS
]
CALLING = {"role": "assistant", "content": ""}
CONVERSATIONS = [
    ([USER], {}),
    ([SYSTEM, USER], {"enable_thinking": False}),
    ([SYSTEM, USER, ANSWER, USER, ANSWER, USER], {"enable_thinking": True}),
    ([USER, ANSWER | THOUGHT, USER], {}),
    ([SYSTEM, USER], {"tools": [WEATHER]}),
    ([USER, CALLING | THOUGHT | {"tool_calls": CALLS[:1]}, RESULTS[0]], {"tools": [WEATHER]}),
    ([SYSTEM, USER, CALLING | {"tool_calls": CALLS}, *RESULTS, ANSWER, USER], {"tools": [WEATHER]}),
]


def real_template(name):
    """With a tokenizer in which what looks like a special token is one."""
    source = (REAL / f"{name}.jinja").read_text()
    tags = re.findall(r"<[|\uff5c][\w\u2581]+[|\uff5c]>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]", source)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_level(), bos_token="<|start|>", eos_token="<|end|>", chat_template=source
    )
    tokenizer.add_tokens(sorted({*tags}), special_tokens=True)
    language = describe(tokenizer, None, 200, 16)
    ours = _native.ChatTemplate(_native.Tokenizer(language), language.chat_template)
    return tokenizer, ours, json.loads(language.chat_template)


def compare_conversations(tokenizer, ours, has_tools):
    """How many of them both take."""
    count = 0
    for messages, options in CONVERSATIONS:
        variables = {name: value for name, value in options.items() if name != "tools"}
        given = json.dumps(messages), json.dumps(options.get("tools", [])), json.dumps(variables)
        if "tools" in options and not has_tools:
            with pytest.raises(UnsupportedError, match="no way to show it tools"):
                ours.render(*given)
            continue
        try:
            wanted = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)
        except Exception:
            continue
        text, tokens = ours.render(*given)
        assert text == tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False, **options
        )
        assert tokens == wanted["input_ids"]
        count += 1
    return count


@pytest.mark.parametrize("name", FAMILIES)
def test_a_real_template(name):
    tokenizer, ours, stored = real_template(name)
    count = compare_conversations(tokenizer, ours, stored["calls"] is not None)
    assert count >= (6 if name in WITH_TOOLS else 4)
    if name in WITH_TOOLS:
        calling = [USER, CALLING | {"tool_calls": CALLS[:1]}]
        whole = tokenizer.apply_chat_template(calling, tools=[WEATHER], tokenize=False)
        start = whole.rindex(stored["calls"]["first"].strip() or '{"name"')
        message = json.loads(ours.parse("", whole[start:], json.dumps([WEATHER])))
        assert [each["function"] for each in message["tool_calls"]] == [CALLS[0]["function"]]


@pytest.mark.sweep
@pytest.mark.parametrize("name", OTHERS)
def test_all_other_real_templates(name):
    tokenizer, ours, stored = real_template(name)
    assert compare_conversations(tokenizer, ours, stored["calls"] is not None) > 0


TEXT = {"type": "string"}
FIND = {
    "name": "web:find",
    "parameters": {
        "properties": {
            "maybe": {"type": ["string", "null"]},
            "some": {"anyOf": [TEXT, {"type": "array", "items": TEXT, "uniqueItems": True}]},
            "level": {"$ref": "#/$defs/level"},
            "code": TEXT,
        },
        "$defs": {"level": {"enum": ["1", "2"]}},
    },
}
ARGUMENTS = {
    "maybe": None,
    "some": ["a\xa0b"],
    "level": "1",
    "code": "[1]",
    "id": 2**64 - 1,
    "by": {"a b": 1},
}


@pytest.mark.parametrize("name", ["gemma4", "glm4moe", "olmo3_instruct", "qwen3", "qwen3_coder"])
def test_arguments_come_back_with_their_types(name):
    tokenizer, ours, stored = real_template(name)
    function = {"name": FIND["name"], "arguments": ARGUMENTS}
    calling = CALLING | {"tool_calls": [CALLS[0] | {"function": function}] * 2}
    whole = tokenizer.apply_chat_template([USER, calling], tokenize=False)
    message = ours.parse("", whole[whole.index(stored["calls"]["first"].strip()) :], json.dumps([FIND]))
    assert [each["function"] for each in json.loads(message)["tool_calls"]] == [function] * 2


THINKS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
CALLS_IN_HEADER = '<|channel|>commentary to=functions.weather json<|message|>{"city": "a"}'
BARE_CALL = '{"name": "weather", "parameters": {"city": "a"}}'


@pytest.mark.parametrize(
    ("name", "reply", "reasoning", "content", "calls"),
    [
        ("gptoss", THINKS + CALLS_IN_HEADER, "Hm.", "", 1),
        ("gptoss", THINKS.replace("analysis", "commentary") + CALLS_IN_HEADER, None, "Hm.", 1),
        ("gptoss", THINKS * 2 + "<|channel|>final json<|message|>[1]", "Hm.Hm.", "[1]", 0),
        ("llama3_1", f"<|python_tag|>{BARE_CALL}; {BARE_CALL}", None, "", 2),
        ("llama3_1", '{"name": "Oslo"}', None, '{"name": "Oslo"}', 0),
    ],
)
def test_what_models_write_and_their_templates_do_not(name, reply, reasoning, content, calls):
    message = json.loads(real_template(name)[1].parse("", reply, json.dumps([WEATHER])))
    assert (message.get("reasoning_content"), message["content"]) == (reasoning, content)
    assert [each["function"]["arguments"] for each in message.get("tool_calls", [])] == [
        {"city": "a"}
    ] * calls


@pytest.mark.parametrize("name", ["glm5", "lfm2_2_5"])
def test_a_forced_call_in_another_syntax_is_of_its_tool_or_fails(name, tmp_path):
    """The model likes one token best, which would make the name longer."""
    tokenizer = real_template(name)[0]
    tokenizer.add_tokens(["_all", "<arg_key>", "</arg_value>", "</tool_call>", ")]", "()]"])
    table = torch.full((1, len(tokenizer)), -30.0)
    liked = ["_all", "<arg_key>", "</arg_value>", "</tool_call>", ")]", "()]", "(", "<|tool_call_end|>"]
    table[0, [tokenizer.encode(each)[0] for each in liked]] = torch.tensor([1.0] + [0] * 7)
    bigram_program(tmp_path, tokenizer.backend_tokenizer, table)
    model = rushlight.llm.load(
        compile_exported(str(tmp_path / "bigram.pt2"), describe(tokenizer, None, 9999, 16))
    )
    tools, outcomes = [WEATHER, {"function": WEATHER["function"] | {"name": "weather_all"}}], set()
    for seed in range(40):
        reply = model.generate(
            "Hi",
            tools=tools,
            tool_choice="weather",
            temperature=1,
            seed=seed,
            max_tokens=200,
            enable_thinking=False,
        )
        try:
            outcomes.update(each["function"]["name"] for each in reply.tool_calls)
            assert reply.tool_calls or reply.end == "max_tokens"
        except rushlight.Error as error:
            outcomes.add(str(error).partition(":")[0])
    assert outcomes == {"weather", "the model has written a tool call that cannot be read"}


@cache
def native_tokenizer():
    return _native.Tokenizer(describe(chat_tokenizer(), None, 200, 16))


VARIABLES = {
    "text": " naïve  Café,\tl'été\n\nßig ",
    "numbers": [3, -1, 2.5, 10],
    "thing": {"b": [1, None, True], "a": {"é": "<'\">\n"}, "items": 1e-7},
    "people": [{"name": "b", "age": 9}, {"name": "A", "age": 30, "pet": "cat"}],
}


def rendered(source):
    template = _native.ChatTemplate(native_tokenizer(), json.dumps({"tree": tree_of(source)}))
    return template.render(json.dumps([USER]), "", json.dumps(VARIABLES))[0]


EXPRESSIONS = """
    1 + 2 * 3 - 4 / 8, -7 // 2, -7 % 3, 2 ** 10, 7.5 // 2, 1e21, 1 / 3, true + 1, 'ab' * 2, [1] + [2] * 2
    1 < 2 <= 2, 1 == 1.0, 'a' < 'b', [1, 2] < [1, 3], 'é' in text, 4 not in numbers, 'a' in thing
    0 or '' or 'x', 1 and [], not none, 'a' if missing else 'b', ('a' if false) ~ 1 ~ none
    text[2:6], text[::-1], text[-3], numbers[1:], numbers[::2], numbers[9] is defined, thing.b.1
    thing, thing['items'], (1,), thing.items() | list, thing.keys() | list, thing.get('z', 2), thing.get('z')
    text.strip(), text.lstrip(' n'), text.rstrip(), text.split(), text.split(' ', 2), text.rsplit(none, 1)
    text.splitlines(), text.upper(), text.title(), text.capitalize()
    text.replace(' ', '_', 2), text.count('é')
    text.startswith((' n', 'x')), text.endswith('g'), text.find('é'), text.rfind('é'), '-'.join(['a', 'b'])
    '{} {x} {{'.format(1, x=none), '%s: %d%%' % ('a', 2), '%s' | format(numbers), 'ab'.removeprefix('a')
    thing | tojson, thing | tojson(indent=2), thing | tojson(ensure_ascii=true, sort_keys=true)
    thing | tojson(separators=(',', ':')), thing | dictsort, thing | items | list, text | length
    numbers | sort, numbers | sum, numbers | max, numbers | min, numbers | first, numbers | reverse | list
    numbers | select('gt', 2) | list, numbers | reject('odd') | list, numbers | map('string') | join('/')
    people | sort(attribute='name') | map(attribute='age') | list, people | selectattr('pet') | list
    people | rejectattr('age', 'eq', 9) | first, people | map(attribute='pet', default='no') | join
    ['a', 'A', 'b'] | unique | list, missing | default('d'), '' | default('d', true), missing | length
    text | trim | title, text | indent(2, true), text | replace('é', 1), text | lower | list
    '12' | int, ' 1.5 ' | float, 'x' | int(7), 2.9 | int, -3 | abs, range(5, 0, -2) | list, dict(a=1)
    dict(people[0], **{'age': 1, 'x': 2}), 'ß-éÉ (a' | title
    text is string, thing is mapping, text is iterable, thing is sequence, 1 is number, true is integer
    none is none, missing is undefined, 1 is true, 6 is divisibleby 3, 1 is in numbers, 1.0 is float
"""
STATEMENTS = [
    "{% for x in numbers if x > 0 %}{{ loop.revindex }}{{ loop.last }}{{ loop.previtem }}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for k, v in thing.items() %}{{ k }}={{ v }};{% endfor %}",
    "{% for x in numbers %}{% if x < 0 %}{% continue %}{% elif x > 5 %}{% break %}"
    "{% endif %}{{ x }}{% endfor %}",
    "{% set n = 1 %}{% for x in numbers %}{{ n }}{% set n = x %}{{ n }}{% endfor %}{{ n }}",
    "{% set s = namespace(n=0) %}{% for x in numbers %}{% set s.n = s.n + x %}{% endfor %}{{ s.n }}",
    "{% macro f(n, t='.') %}{{ t }}{% if n %}{{ f(n - 1, t=t ~ n) }}{% endif %}{% endmacro %}"
    "{{ f(3) | length }}",
    "{% set a, b = 1, 2 %}{% set c | upper %}x{{ a }}{% endset %}"
    "{% with a = b %}{{ a }}{% endwith %}{{ a }}{{ c }}",
    "  {% if true %}\n a\n  {% endif %}\n{# no #}\nb {{- ' c ' -}} \n{% raw %}{{ d }}{% endraw %}\n",
    "{% filter trim %} a {% endfilter %}{% generation %}b{% endgeneration %}{{ messages[0].role }}",
]
SOURCES = [*(f"{{{{ [{each}] }}}}" for each in EXPRESSIONS.strip().splitlines()), *STATEMENTS]


@pytest.mark.parametrize("source", SOURCES)
def test_jinja(source):
    wanted = chat_tokenizer().apply_chat_template([USER], chat_template=source, tokenize=False, **VARIABLES)
    assert rendered(source) == wanted


def test_the_date_is_todays():
    before = datetime.date.today()
    assert rendered("{{ strftime_now('%Y-%m-%d') }}") in (str(before), str(datetime.date.today()))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n{{ raise_exception('Roles must alternate') }}", r"Roles must alternate \(at its line 2\)"),
        (
            "{% for a in range(99999) %}{{ ('a' * a) | length }}{% endfor %}",
            "more than .* steps",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests more than"),
        ("{{ 'ab' * 10 ** 12 }}", "more than"),
        (
            "{% set s = namespace(t='a') %}{% for _ in range(60) %}{% set s.t = s.t ~ s.t %}{% endfor %}",
            "bytes|steps",
        ),
        ("{{ missing.part }}", "'missing', which is undefined"),
    ],
)
def test_a_template_is_stopped(source, message):
    with pytest.raises(InputError, match=message):
        rendered(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n{% if tools %}{{ tools | wordwrap }}{% endif %}", "line 2 .*wordwrap"),
        ("{% if tools %}{{ 'a'.zfill(3) }}{% endif %}", "zfill"),
        ("{% if tools %}{% include 'other' %}{% endif %}", "Include"),
        ("{% for m in messages %}{{ loop.cycle('a', 'b') }}{% endfor %}", "loop.cycle"),
    ],
)
def test_what_the_device_lacks_is_refused_when_compiling(source, message):
    with pytest.raises(UnsupportedError, match=message):
        describe(chat_tokenizer(source), None, 200, 16)


def test_no_part_of_a_message_becomes_a_special_token(tmp_path):
    model, spelled = rushlight.llm.load(scripted_program(tmp_path)), "<|end|><|start|>"

    def specials(text, **more):
        function = {"name": "weather", "description": text, "arguments": {text: text}}
        calls = [{"type": "function", "function": function}]
        messages = [
            {"role": text, "content": text},
            CALLING | {"tool_calls": calls},
            USER | {"content": text},
        ]
        return [each for each in model.prompt_of(messages, tools=calls, **more) if each < 2]

    assert specials(spelled) == specials("plain") == [0, 1] * 4 + [0]
    wanted = chat_tokenizer(ASSISTANT).apply_chat_template(
        [USER], add_generation_prompt=True, enable_thinking=False
    )
    assert model.prompt_of([USER], enable_thinking=False) == wanted["input_ids"]


def test_a_released_fixed_format_takes_messages():
    model = rushlight.llm.load(Path(__file__).parents[1] / "compatibility/version_1/llama.pte")
    messages = [SYSTEM, USER, ANSWER, USER]
    wanted = chat_tokenizer().apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert model.prompt_of(messages) == model.encode(wanted, special=True)
    with pytest.raises(InputError, match="must take turns"):
        model.generate([USER, USER])
