import tracemalloc

import pytest
import tiny
from transformers.utils.chat_template_utils import render_jinja_template

import tokenglass as tg
from tokenglass.text import template

MESSAGES = [{"role": "system", "content": "é <b>"}, {"role": "user", "content": "hi"}]


def render(source):
    return template.render(source, MESSAGES, {"bos_token": "<s>"}, "2031-02-03T04:05:06")


@pytest.mark.parametrize(
    "source",
    [
        tiny.CHATML,
        "{% for m in messages %}\n  {{ m.content }}\n  {% if m.role == 'system' %}{% break %}{% endif %}\n{% endfor %}",
        "{{ bos_token }}{% generation %}{{ messages | tojson }}{% endgeneration %}{{ messages[0] | tojson(indent=1) }}",
        "{{ tools is none }} {{ '-' * 3 + 'x' }} {{ 2 ** 5 * 1.5 }} {{ [1] + [2] }}",
        "{{ 1 ~ [2] ~ none ~ missing }} {{ '%5s|%-3d' % ('a', 2) }} {{ '{:>4}{x}'.format(1, x=(1, 2)) }} {{ 7 % 4 }}",
        "{{ 'Id:12345678901. **%s**' % 'a' }} {{ '{{a:12345678901{}}}'.format(1) }} {{ '{:{}}'.format(1, 9) }}",
        "{{ messages | map(attribute='role') | join(', ') | center(20) | replace(' ', '.') | indent(2, true) }}",
        "{{ '-'.join(messages | map(attribute='role')) }} {{ 'a b'.replace(' ', '_', 1).zfill(5) }} {{ 3 is odd }}",
        "{% set ns = namespace(a=[]) %}{% for k, v in messages[0].items() %}{% set ns.a = ns.a + [{k: v[1:]}] %}"
        "{% endfor %}{% macro m(x) %}({{ x }}){% endmacro %}{% set t %}{{ m(ns.a) }}{% endset %}{{ t }}",
        "{% set ns = namespace(t='') %}{% for n in range(3000) %}{% set ns.t = ns.t ~ 'x' * 100 %}{% endfor %}.",
    ],
)
def test_templates_render_as_in_transformers(source):
    theirs = render_jinja_template([MESSAGES], chat_template=source, add_generation_prompt=True, bos_token="<s>")
    assert render(source) == theirs[0][0]


def test_the_date_comes_from_the_request():
    assert render("{{ strftime_now('%d %m %Y') }}") == "03 02 2031"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ 'x' * 10**12 }}", "absurdly large"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "ran for more than"),
    ],
)
def test_a_template_that_fails_or_misbehaves_is_stopped(monkeypatch, source, cause):
    monkeypatch.setattr(template, "SECONDS_LIMIT", 1)
    with pytest.raises(tg.InputError, match=cause):
        render(source)


def test_a_bad_template_leaves_plain_completion_working(tmp_path):
    model = tg.load(tiny.llama(tmp_path, template="{% for %}"))
    with pytest.raises(tg.InputError, match="chat template failed"):
        model.chat("hi")
    assert len(model.complete("hi", max_tokens=1).steps) == 1


def doubling(start, step):
    return f"{{% set ns = namespace(x={start}) %}}{{% for n in range(27) %}}{{% set ns.x = {step} %}}{{% endfor %}}"


BIG, MANY = "{% set big = 'x' * 500000 %}", "{% for n in range(400) %}"
GREEDY = [
    *(f"{{{{ 'a'.{name}(200000000) }}}}" for name in ("center", "ljust", "rjust", "zfill")),
    *(f"{{{{ 'a\\nb' | {name}(200000000) | list }}}}" for name in ("center", "indent", "slice")),
    "{{ 'a' | batch(20000000, 'b') | list }}",
    "{{ ['a'] | map('center', width=200000000) | list }}",
    "{{ '\\t'.expandtabs(200000000) }}",
    "{{ (1).to_bytes(200000000, 'big') }}",
    "{{ [[1]] | tojson(indent=200000000) }}",
    "{{ '%200000000d' % 1 }}",
    "{{ '%*d' % (200000000, 1) }}",
    "{{ '%(a(b))200000000d' % {'a(b)': 1} }}",
    "{{ '%.200000000f' | format(1) }}",
    "{{ '%200000000d' is odd }}",
    "{{ '{:x>200000000}'.format(1) }}",
    "{{ '{:{}}'.format(1, 200000000) }}",
    "{{ '{:{}{}}'.format(1, 20000, '0000') }}",
    "{{ '{a:200000000}'.format_map({'a': 1}) }}",
    "{{ strftime_now('%2000Y' * 100000) }}",
    BIG + "{{ ('{0}' * 400).format(big) }}",
    BIG + "{{ ('a' * 400).replace('a', big) }}",
    BIG + "{{ ('a' * 400) | replace(new=big, old='') }}",
    BIG + "{{ ('a' * 400).translate({97: big}) }}",
    BIG + "{{ ('a ' * 400) | wordwrap(1, wrapstring=big) }}",
    BIG + "{{ range(400) | join(big) }}",
    BIG + "{{ big.join(range(400) | map('string')) }}",
    BIG + "{{ range(400) | map(attribute='a', default=big) | sort }}",
    BIG + "{{ [big] * 400 }}",
    BIG + "{{ {}.fromkeys(range(400), big) }}",
    BIG + "{% set t %}" + MANY + "{{ big }}{% endfor %}{% endset %}",
    "{% macro m() %}" + MANY * 2 + "x" * 1000 + "{% endfor %}{% endfor %}{% endmacro %}{{ m() | length }}",
    BIG + "".join(f"{{% set v{n} = big ~ {n} %}}" for n in range(80)),
    BIG + "{% macro m(t) %}{{ m(t[1:]) }}{% endmacro %}{{ m(big) }}",
    BIG + "{% set ns = namespace() %}" + MANY + "{% set ns.x = namespace(a=ns.x, b=big.upper()) %}{% endfor %}",
    doubling("'ab'", "ns.x ~ ns.x"),
    doubling("'ab'", "ns.x + ns.x"),
    doubling("'ab'", "[ns.x, ns.x]"),
    doubling("'ab'", "dict(a=ns.x, b=ns.x)"),
    doubling("'ab'", "cycler(ns.x, ns.x).items"),
    doubling("'\"'", "ns.x | tojson"),
    doubling("3", "ns.x * ns.x"),
]


@pytest.mark.parametrize("source", GREEDY, ids=lambda source: source.removeprefix(BIG)[:90])
def test_a_template_cannot_fill_the_memory(source):
    tracemalloc.start()
    try:
        with pytest.raises(tg.InputError, match="absurdly large"):
            render(source)
        assert tracemalloc.get_traced_memory()[1] < 30 << 20
    finally:
        tracemalloc.stop()


def test_the_allowance_grows_with_the_messages():
    messages = [{"role": "user", "content": "a\n" * 2_000_000}]
    source = "{{ ('<' ~ messages[0].content ~ '>').replace('\\n', '\\r\\n') }}{{ messages[:1] | tojson(indent=4) }}"
    assert len(template.render(source, messages, {}, "2031-02-03")) > 12_000_000
