"""A template that the user gives, and the family's own for a file that has none."""

import json
from dataclasses import replace

import pytest
import talker
import tiny

import tokenglass as tg
from tokenglass.checkpoints.gguf.tokenizer import Vocabulary, language_of
from tokenglass.prompt.assembly import assemble
from tokenglass.runs.record import Request

PLAIN = "{% for m in messages %}\n{{ m.role }}: {{ m.content }}<|endoftext|>\n{% endfor %}\nassistant:\n"
CHAT = [("system", "Be brief."), ("user", "Hi "), ("assistant", "Hello."), ("user", "Tide?")]


@pytest.fixture
def template(tmp_path):
    (path := tmp_path / "plain.jinja").write_bytes(b"\xef\xbb\xbf" + PLAIN.replace("\n", "\r\n").encode())
    return path


def test_a_given_template_is_used_recorded_and_kept_by_a_conversation(cli, llama_folder, template):
    status, out, _ = cli("run", "Hi", "-m", llama_folder, "--template", template, "--max-tokens", 2, "--json")
    run = tg.open_run(json.loads(out)["id"])
    assert (status, run.prompt.text, 0 in run.settings.end_ids) == (0, "user: Hi<|endoftext|>\nassistant:", True)
    tg.Conversation(tg.load(llama_folder, template=template), name="plain", max_tokens=2).send("Hi")
    assert tg.Conversation.resume("plain").send("And?").prompt.text.endswith("user: And?<|endoftext|>\nassistant:")
    template.unlink()
    assert tg.replay(run)


def test_any_model_takes_one(tmp_path, template):
    (text := tmp_path / "text.txt").write_text("user: a b c " * 40)
    tg.train_ngram(text, tmp_path / "counts")
    for path in (talker.save(tmp_path / "t.json"), tmp_path / "counts", tiny.gpt2(tmp_path / "gpt2")):
        assert tg.load(path, template=template).chat("a", max_tokens=0).prompt.text.startswith("user: a")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{- range .Messages }}{{ .Content }}{{ end }}", "a Go template"),
        (json.dumps({"chat_template": PLAIN}, indent=2), "is JSON"),
        ("Be brief.", "never reads"),
    ],
)
def test_a_file_that_is_no_jinja_template_is_refused(llama_folder, template, text, cause):
    template.write_text(text)
    with pytest.raises(tg.InputError, match=cause):
        tg.load(llama_folder, template=template)


@pytest.mark.parametrize(
    ("controls", "family", "expected"),
    [
        (
            ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
            "Llama 3",
            "<|start_header_id|>user<|end_header_id|>\n\nTide?<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        (
            ["<start_of_turn>", "<end_of_turn>"],
            "Gemma",
            "<start_of_turn>user\nTide?<end_of_turn>\n<start_of_turn>model\n",
        ),
        (["<|im_start|>", "<|im_end|>"], "ChatML", "<|im_start|>user\nTide?<|im_end|>\n<|im_start|>assistant\n"),
        (["[INST]", "[/INST]"], "Mistral", "Hello.</s>[INST] Tide?[/INST]"),
    ],
)
def test_a_file_without_one_gets_its_familys_with_a_notice(controls, family, expected, template):
    tokens = ["<s>", "</s>", *controls, *(f"<0x{byte:02X}>" for byte in range(256))]
    types = [3] * (len(tokens) - 256) + [6] * 256
    language = language_of(Vocabulary("llama", tokens, types, bos_token_id=0, eos_token_id=1), {})
    messages = tuple({"role": role, "content": text} for role, text in CHAT)
    request = Request(messages=messages, template=language.template, variables=language.special_tokens)
    text = assemble(request, language.tokenizer).prompt.text
    assert text.startswith("<s>") and text.endswith(expected) and "Be brief." in text
    assert f"a plain one for {family} is used" in language.notices[0]
    given = language.with_template(template)
    text = assemble(replace(request, template=given.template), given.tokenizer).prompt.text
    assert (text.startswith("<s>system: "), given.notices) == (True, ())
