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
