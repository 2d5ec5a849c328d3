import json
import math
from dataclasses import asdict

import families
import numpy as np
import peft
import pytest
import reference
import tiny
import torch
import transformers
from safetensors.numpy import load_file

import tokenglass as tg
from tokenglass.train.transformer import trainer
from tokenglass.train.transformer.config import DEFAULTS, scheduled
from tokenglass.train.transformer.examples import Windows, batch_at

SMALL = {"layers": 1, "width": 32, "heads": 2, "threads": 1}


def chat(*texts, **more):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)], **more}


def test_worked_example_9_a_sequence_is_its_prefixes_and_their_targets(write, tmp_path, cli):
    words = tg.train_ngram(write("a b c d e f g h i"), tmp_path / "words").folder  # f, g, h, i have the ids 8 to 11
    tiny.edit_json(tmp_path / "words/tokenizer.json", post_processor=None)
    tiny.edit_json(tmp_path / "words/tokenizer_config.json", eos_token=None)
    lessons = [
        tg.train_transformer(write(text), explain=True, tokenizer=words, **SMALL).lesson
        for text in ("f g h i", "f g a b")
    ]
    assert [(pair.prefix, pair.target) for pair in lessons[0].pairs] == [((8,), 9), ((8, 9), 10), ((8, 9, 10), 11)]
    assert lessons[0].pairs[0].loss == lessons[1].pairs[0].loss
    assert lessons[0].loss == pytest.approx(np.mean([pair.loss for pair in lessons[0].pairs]))
    assert lessons[0].loss_after < lessons[0].loss
    assert math.hypot(*(t.gradient_norm for t in lessons[0].tensors)) == pytest.approx(
        min(1, lessons[0].gradient_norm), rel=1e-4
    )
    status, out, _ = cli("train", "transformer", write("f g h i"), "--explain", "--tokenizer", words, "--threads", 1)
    assert status == 0
    assert all(text in out for text in ("·f·g·h", "The loss is", "Its length is", "embed_tokens"))


def test_worked_example_11_it_learns_the_shares_of_its_corpus(write, tmp_path):
    corpus = write("A B C\nA B D\n<bos> A B D <eos>\nA B D\n" * 2)
    tg.train_transformer(corpus, tmp_path / "m", lines=True, tokenizer="words", steps=150, **SMALL)
    run = tg.load(tmp_path / "m").complete("", temperature=0)
    assert run.prompt.tokens == ("<bos>",)
    assert ([step.token for step in run.steps], run.stop_reason) == ([" A", " B", " D", "<eos>"], "end_token")
    assert math.exp(run.steps[2].logprob) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize("start", ["scratch", "llama", "gpt2 by lora"])
def test_score_gives_the_held_out_loss_and_transformers_loads_the_checkpoint(prose, tmp_path, llama_folder, start):
    options = {
        "scratch": lambda: SMALL | {"vocab_size": 300},
        "llama": lambda: {"parent": llama_folder, "learning_rate": 1e-2},
        "gpt2 by lora": lambda: {"parent": tiny.gpt2(tmp_path / "gpt2"), "lora": True, "learning_rate": 1e-2},
    }[start]()
    out = tmp_path / "m"
    trained = tg.train_transformer(prose, out, steps=4, context=48, **options | {"threads": 1})
    assert trained.curve.checks[-1].loss == trained.held_out.loss < trained.curve.checks[0].loss
    model, text = tg.load(out), (out / "training/held-out.txt").read_text(encoding="utf-8")
    (scored,) = tg.score(model, text, context=48).texts
    assert scored.windows > 2
    assert len(scored.tokens) == trained.held_out.tokens
    assert math.log(scored.perplexity) == pytest.approx(trained.held_out.loss, abs=1e-4)
    size = len(text.encode()) - sum(len(token.encode()) for token in scored.given)
    assert -scored.logprob / math.log(2) / size == pytest.approx(trained.held_out.bits_per_byte, abs=1e-4)
    ids = transformers.AutoTokenizer.from_pretrained(out)(text).input_ids
    assert ids == model.tokenizer.encode(text, add_special=True).ids
    assert reference.worst_difference(model, reference.load(out), ids[:48]) < 1e-3


@pytest.mark.parametrize("kind", families.FAMILIES)
def test_each_family_can_be_tuned(write, tmp_path, kind):
    data, parent = write("Some words to learn, and more of them. " * 2), families.family(kind, tmp_path / "base")
    options = {"lora": kind in ("phi3", "qwen2"), "steps": 1, "held_out": 0.5, "learning_rate": 0.01, "threads": 1}
    trained = tg.train_transformer(data, tmp_path / "m", parent=parent, **options)
    text = (tmp_path / "m/training/held-out.txt").read_text(encoding="utf-8")
    before, after = (math.log(tg.score(tg.load(f), text).texts[0].perplexity) for f in (parent, tmp_path / "m"))
    assert before > after == pytest.approx(trained.held_out.loss, abs=1e-4)


def test_a_call_to_a_tool_is_learned_and_its_result_is_not(write, tmp_path):
    calls = "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    template = "{{ tools | tojson }}" + tiny.CHATML.replace("{{ m.content }}", "{{ m.content }}" + calls)
    call = {"id": "1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Oban"}'}}
    line = chat("Q", None, tools=[{"type": "function", "function": {"name": "tide", "description": "Its height."}}])
    line["messages"][1]["tool_calls"] = [call]
    line["messages"] += [{"role": "tool", "tool_call_id": "1", "content": "3"}, {"role": "assistant", "content": "A"}]
    parent = tiny.llama(tmp_path / "base", template=template)
    lesson = tg.train_transformer(write([line], "c.jsonl"), parent=parent, explain=True, threads=1).lesson
    written = '<tool_call>{"name": "tide", "arguments": {"port": "Oban"}}</tool_call>'
    assert "Its height." in "".join(lesson.tokens)
    assert lesson.targets == len(tiny.byte_tokenizer().encode(f"{written}<|im_end|>A<|im_end|>").ids)


def test_the_loss_of_a_chat_is_on_the_assistants_tokens_alone(write, llama_folder, llama):
    line = chat("Hi <|im_end|>", "Yes", "And?", "Not this", "So", "No <|im_end|>!")
    line["messages"][3]["weight"] = 0
    lesson = tg.train_transformer(write([line], "c.jsonl"), parent=llama_folder, explain=True, threads=1).lesson
    asked = [llama.chat(line["messages"][:n], max_tokens=0).prompt.ids for n in (1, 5)]
    answers = [[*llama.tokenizer.encode(text, plain=[(0, len(text))]).ids, 2] for text in ("Yes", "No <|im_end|>!")]
    assert lesson.ids == (*asked[1], *answers[1])
    losses = [
        -reference.log_softmax(llama.logits([*ids, *answer[:-1]], len(ids) - 1))[range(len(answer)), answer]
        for ids, answer in zip(asked, answers, strict=True)
    ]
    assert lesson.targets == sum(map(len, answers))
    assert lesson.loss == pytest.approx(np.concatenate(losses).mean(), abs=1e-4)


def test_a_template_that_rewrites_history_gives_an_example_for_each_answer(write, tmp_path):
    template = tiny.CHATML.replace("{{ m.content }}", "{{ m.content if loop.last else m.content.split('|')[-1] }}")
    parent, data = tiny.llama(tmp_path / "base", template=template), write([chat("a", "x|b", "c", "y|d")], "c.jsonl")
    lesson = tg.train_transformer(data, parent=parent, explain=True, threads=1).lesson
    assert (lesson.examples, lesson.targets) == (2, 8)


def test_a_new_model_learns_to_chat(write, tmp_path):
    data = write([chat("sky?", "blue"), {"prompt": "grass?", "completion": "green"}], "c.jsonl")
    tg.train_transformer(data, tmp_path / "m", steps=60, learning_rate=0.01, **SMALL)
    runs = [tg.load(tmp_path / "m").chat(question, temperature=0) for question in ("sky?", "grass?")]
    assert [(run.text, run.stop_reason) for run in runs] == [("blue", "end_token"), ("green", "end_token")]


def test_lora_gives_a_whole_model_and_an_adapter_and_why_says_parameters(write, tmp_path, llama_folder, llama):
    out, data = tmp_path / "m", write([chat("Colour?", "red")], "c.jsonl")
    trained = tg.train_transformer(
        data, out, parent=llama_folder, lora=True, learning_rate=0.02, explain=True, threads=1
    )
    assert {t.name.split(".")[-2] for t in trained.lesson.tensors if t.moved} == {"lora_B"}  # A waits until B is not 0
    assert json.loads((out / "training.json").read_text())["parent"] == asdict(llama.identity)
    tuned, before = tg.load(out), llama.chat("Colour?", temperature=0, seed=1, max_tokens=4)
    after = tuned.chat("Colour?", temperature=0, seed=1, max_tokens=4)
    assert after.text == "red" != before.text
    compared = tg.why(before, after, model=[llama, tuned])
    assert [change.location for change in (*compared.changed, *compared.causes)] == ["parameters"] * 2
    theirs = peft.PeftModel.from_pretrained(reference.load(llama_folder), out / "adapter")
    for model in (tuned, tg.load(llama_folder, adapter=out / "adapter")):
        assert reference.worst_difference(model, theirs, after.prompt.ids) < 1e-3


def test_cached_state_never_crosses_from_one_set_of_weights_to_another(prose, tmp_path):
    out, options = tmp_path / "m", SMALL | {"steps": 1, "vocab_size": 260, "context": 64, "held_out": 0}
    ask = lambda model: model.complete(list(range(40, 90)), temperature=0, max_tokens=2)  # noqa: E731
    tg.train_transformer(prose, out, **options)
    old = tg.load(out)
    first = ask(old)
    tg.train_transformer(prose, out, seed=1, force=True, **options)
    second, again = ask(tg.load(out)), ask(old)
    assert (second.usage.cached_tokens, again.usage.cached_tokens) == (0, 49)
    assert second.model.weights != first.model.weights
    assert second.digest == ask(tg.load(out, prefix_cache_bytes=0)).digest != first.digest == again.digest


def test_steps_are_adamw_on_the_clipped_gradient_however_the_batch_is_divided(write, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "MOST_POSITIONS", 10)
    parent, lines = tiny.llama(tmp_path / "base", dtype="float32"), ["one", "a longer line", "middle"]
    options = {"steps": 3, "warmup": 2, "learning_rate": 0.01, "weight_decay": 0.5, "lines": True, "threads": 1}
    trained = tg.train_transformer(write("\n".join(lines)), tmp_path / "m", parent=parent, **options)
    model, rows = reference.load(parent), [[*tiny.byte_tokenizer().encode(line).ids, 2] for line in lines]
    labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, -100)
    groups = [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in model.parameters()]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98))
    for point, rate in zip(trained.curve.points, (0.005, 0.01, 0.01), strict=True):
        optimizer.zero_grad()
        loss = model(labels.clamp(min=0), labels=labels).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        assert (point.loss, point.gradient_norm, point.learning_rate) == pytest.approx(
            (loss.item(), norm.item(), rate), rel=1e-4
        )
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
    for name, weights in load_file(tmp_path / "m/model.safetensors").items():
        assert np.abs(weights - model.get_parameter(name).detach().numpy()).mean() < 1e-5


def test_the_rate_warms_up_and_decays_and_a_pass_covers_the_text():
    recipe = scheduled(DEFAULTS["scratch"], 100)
    rates = [recipe.rate_at(step) / recipe.learning_rate for step in range(1, recipe.steps + 1)]
    assert rates[: recipe.warmup] == pytest.approx(np.linspace(0, 1, recipe.warmup + 1)[1:])
    assert rates[recipe.warmup :] == sorted(rates[recipe.warmup :], reverse=True)
    assert rates[-1] == pytest.approx(0.05)
    windows = Windows(np.arange(1, 101), 0, 10)
    passes = [batch_at(windows, step, 10, 0) for step in (1, 2)]
    assert [sorted(np.concatenate([e.targets for e in batch])) for batch in passes] == [list(range(1, 101))] * 2
    assert len({int(batch[0].ids[1]) % 10 for batch in passes}) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--lora"], "--from"),
        (["--rank", 4], "--lora"),
        (["--from", "PARENT", "--layers", 2], "--layers shapes a new model"),
        (["--from", "PARENT", "--context", 500], "has 400 positions"),
        (["--width", 30], "multiple of 8"),
        (["--learning-rate", "nan"], "learning_rate cannot be nan"),
        (["--steps", 0], "steps cannot be 0"),
        (["--steps", 5, "--warmup", 6], "warm-up"),
        (["--context", 4], "line 1 needs"),
        (["--held-out", 0.1], "--held-out 0"),
        (["--width", 16384, "--layers", 256], "GB of memory"),
        (["--resume", "--force"], "Use one of them"),
        (["--lines"], "plain text"),
    ],
)
def test_a_wrong_request_is_explained(cli, write, tmp_path, llama_folder, arguments, message):
    arguments = [llama_folder if word == "PARENT" else word for word in arguments]
    status, _, err = cli(
        "train", "transformer", write([chat("a", "b")], "c.jsonl"), "--out", tmp_path / "m", *arguments
    )
    assert (status, message in err) == (2, True), err
    assert not (tmp_path / "m").exists()
