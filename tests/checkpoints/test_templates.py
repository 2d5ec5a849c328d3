"""What a model's files say about its prompt and its end, against transformers and against runs of the release."""

import json
from dataclasses import replace
from pathlib import Path

import families
import pytest
import tiny
import transformers

import tokenglass as tg

SAMPLES = Path(__file__).parents[1] / "samples"
MESSAGES = [{"role": "user", "content": "in the rain"}]
TURNS = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"


def assert_prompt_as_in_transformers(model, folder, **options):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    expected = theirs.apply_chat_template(MESSAGES, add_generation_prompt=True, **options)["input_ids"]
    assert list(model.chat(MESSAGES, max_tokens=0, **options).prompt.ids) == expected


def edit_config(folder, **changes):
    tiny.edit_json(folder / "tokenizer_config.json", **changes)
    return folder


def fine_tune(folder):
    """ChatML, with configs that name only the base model's end token."""
    return {"name": edit_config(tiny.llama(folder), eos_token="<|endoftext|>")}


def gguf(folder, template=tiny.CHATML, add=True):
    """Token 0 is BOS, and the last is Llama 3's second end token."""
    vocabulary = tiny.byte_tokenizer().get_vocab()
    tokens = [*sorted(vocabulary, key=vocabulary.get)[:-1], "<|end_of_text|>"]
    keys = {"tokens": tokens, "merges": [" ".join(pair) for pair in tiny.MERGES[:-1]]}
    keys = {f"tokenizer.ggml.{k}": v for k, v in (keys | {"bos_token_id": 0, "add_bos_token": add}).items()}
    return {"name": families.quantised(folder / "m.gguf", "Q8_0", **keys, **{"tokenizer.chat_template": template})}


def adapter(folder):
    """Its folder has a template of its own, and a tokenizer that spells token 0 in another way, as Unsloth makes."""
    own = tiny.with_adapter(folder / "adapter")
    (own / "config.json").unlink()
    (own / "chat_template.jinja").write_text(TURNS)
    text = (own / "tokenizer.json").read_text(encoding="utf-8")
    (own / "tokenizer.json").write_text(text.replace("<|endoftext|>", "<|done|>"), encoding="utf-8")
    return {"name": tiny.llama(folder / "base"), "adapter": edit_config(own, eos_token="<|done|>")}


def added_token(folder):
    """The template writes a token that only tokenizer_config.json lists."""
    folder = tiny.llama(folder, vocab_size=tiny.TOKENS + 1, template="<|turn|>" + tiny.CHATML)
    listed = {tiny.TOKENS: {"content": "<|turn|>", "special": True}}
    return {"name": edit_config(folder, added_tokens_decoder=listed)}


@pytest.mark.parametrize("marked", [True, False])
def test_a_chat_ends_at_the_token_that_closes_the_assistants_turn(tmp_path, marked):
    data = json.loads((fine_tune(tmp_path)["name"] / "tokenizer.json").read_text(encoding="utf-8"))
    data["added_tokens"][2]["special"] = marked
    tiny.write_json(tmp_path / "tokenizer.json", data)
    run = tg.load(tmp_path).chat("hi", logit_bias={2: 100}, max_tokens=3)
    assert (run.text, run.stop_reason, run.settings.end_ids) == ("", "end_token", (0, 2))


@pytest.mark.parametrize(
    "template",
    [
        tiny.CHATML,
        "{{ bos_token }}" + tiny.CHATML,
        "{% if messages[0].role != 'system' %}{{ bos_token }}{% endif %}" + tiny.CHATML,
        "  {% macro turn(m) %}\n{{ m.content }}{% endmacro %}\n{% set messages = messages[::-1] %}\n"
        "{% for m in messages %}{{ turn(m) }}{% endfor %}\n  \n",
    ],
)
def test_a_gguf_chat_has_one_bos_if_the_file_asks(tmp_path, template):
    with_bos, plain = (tg.load(**gguf(tmp_path / str(add), template, add)) for add in (True, False))
    for system in (None, "Be brief."):
        ids, written = (model.chat("hi", system=system, max_tokens=0).prompt.ids for model in (with_bos, plain))
        assert ids == (0, *(n for n in written if n != 0))
    assert "bos_token" in template or 0 not in written


def test_an_adapters_folder_gives_the_template_tokenizer_and_end(tmp_path):
    model = tg.load(**(given := adapter(tmp_path)))
    assert_prompt_as_in_transformers(model, given["adapter"])
    run, base = (m.chat("hi", seed=1, max_tokens=3) for m in (model, tg.load(given["name"])))
    assert (run.settings.end_ids, bool(tg.replay(run))) == ((0, 2), True)
    assert tg.why(base, run).complete


def test_an_adapter_without_a_tokenizer(tmp_path):
    for path in (given := adapter(tmp_path))["adapter"].glob("tokenizer*"):
        path.unlink()
    tiny.write_json(given["adapter"] / "generation_config.json", {"eos_token_id": 7, "top_k": 3})
    run = tg.load(**given).chat("hi", max_tokens=0)
    assert (run.prompt.text, run.settings.end_ids, run.settings.top_k) == ("user: hi<|im_end|>", (2, 7), 3)


def test_a_token_that_only_the_config_lists(tmp_path):
    assert_prompt_as_in_transformers(tg.load(**added_token(tmp_path)), tmp_path)


def test_a_models_own_named_tokens_reach_the_template(tmp_path):
    tiny.llama(tmp_path, template="{{ sot_token }}{{ eot_token }}" + TURNS)
    edit_config(tmp_path, sot_token="<|im_start|>", extra_special_tokens={"eot_token": "<|endoftext|>"})
    assert_prompt_as_in_transformers(tg.load(tmp_path), tmp_path)


@pytest.mark.parametrize("in_files", [True, False])
def test_tools_get_the_tool_use_template(tmp_path, in_files):
    text = "{% for t in tools %}{{ t.function | tojson }}{% endfor %} Use <tool_call></tool_call>\n" + tiny.CHATML
    tiny.llama(tmp_path, template=[{"name": "default", "template": TURNS}, {"name": "tool_use", "template": text}])
    if in_files:
        transformers.AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
        assert (tmp_path / "additional_chat_templates/tool_use.jinja").exists()
    model = tg.load(tmp_path)
    for options in ({}, {"tools": [{"type": "function", "function": {"name": "tide"}}]}):
        assert_prompt_as_in_transformers(model, tmp_path, **options)


def test_a_processors_template_serves_if_there_is_no_other(tmp_path):
    tiny.write_json(tiny.llama(tmp_path, template=None) / "chat_template.json", {"chat_template": TURNS})
    assert tg.load(tmp_path).language.template == TURNS


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"split_special_tokens": True}, "split_special_tokens"),
        ({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}, "add_prefix_space"),
        ({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": False}, None),
    ],
)
def test_what_is_not_followed_is_announced(tmp_path, changes, word):
    notices = tg.load(edit_config(tiny.llama(tmp_path), **changes)).chat("hi", max_tokens=0).notices
    assert [word in notice for notice in notices] == ([True] if word else [])


@pytest.mark.parametrize("make", [fine_tune, gguf, adapter, added_token])
def test_a_run_of_the_release_replays_though_a_new_one_differs(tmp_path, make):
    old, given = tg.open_run(SAMPLES / f"run-2-{make.__name__.replace('_', '-')}.json"), make(tmp_path)
    places = {"name": str(given["name"]), "adapter_name": given.get("adapter") and str(given["adapter"])}
    assert tg.replay(replace(old, model=replace(old.model, **places), trusted=True))
    model = tg.load(**given)
    assert tg.replay(old, model)
    new = model.chat("hi", seed=1, max_tokens=4, logit_bias=old.settings.logit_bias)
    assert new.digest != old.digest
    assert tg.replay(new)
