"""Exact is not the same as right: log-probabilities agree with transformers to 1e-3."""

from pathlib import Path

import pinned
import pytest
import reference
import tiny
import torch
import transformers

import tokenglass as tg
from tokenglass.checkpoints.sources import find_source

IDS = [n * 101 % tiny.TOKENS for n in range(48)]
VARIANTS = pinned.FLOAT_MODELS | {
    "linear-scaling": lambda f: tiny.llama(f, rope_scaling={"type": "linear", "factor": 3}),
    "one-key-head": lambda f: tiny.llama(f, num_key_value_heads=1, rope_theta=250000, rms_norm_eps=0.1),
    "gpt2-unscaled": lambda f: tiny.gpt2(f, dtype="bfloat16", scale_attn_weights=False),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_tiny_models(tmp_path, name):
    folder = VARIANTS[name](tmp_path)
    assert reference.worst_difference(tg.load(folder), reference.load(folder), IDS) < 1e-3


def test_hidden_states_and_attention(llama, llama_folder):

    network, ours = llama.engine.network, tg.inside(llama, IDS, start=0)
    with torch.no_grad():
        theirs = reference.load(llama_folder)(torch.tensor([IDS]), output_hidden_states=True, output_attentions=True)
    torch.testing.assert_close(torch.tensor(ours.attention), torch.cat(theirs.attentions), atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.tensor(ours.hidden[:-1]), torch.cat(theirs.hidden_states[:-1]), atol=1e-4, rtol=0)
    assert network.logit_lens(ours.hidden[-1]).tobytes() == llama.logits(IDS).tobytes()
    assert network.rows("embedding", None, IDS).tobytes() == ours.hidden[0].tobytes()


@pytest.mark.real
@pytest.mark.parametrize("name", [tiny.SMOL, tiny.GPT2])
def test_real_models(name):
    model = tg.load(name)
    folder = find_source(name).fetch("config.json").parent
    theirs, tokenizer = reference.load(folder), transformers.AutoTokenizer.from_pretrained(folder)

    text = (Path(tiny.__file__).parent / "samples/text.txt").read_text(encoding="utf-8")
    ids = model.tokenizer.encode(text, add_special=True).ids
    assert ids == tokenizer(text).input_ids
    assert len(ids) > 1000
    assert reference.worst_difference(model, theirs, ids[:1000]) < 1e-3

    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    run = model.chat(messages, temperature=0, max_tokens=32)
    if tokenizer.chat_template:
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    else:
        prompt = tokenizer(messages[0]["content"], return_tensors="pt")
    assert list(run.prompt.ids) == prompt.input_ids[0].tolist()
    written = theirs.generate(**prompt, do_sample=False, max_new_tokens=32)[0, len(run.prompt.ids) :]
    assert run.text == tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    with torch.no_grad():
        logits = theirs(torch.cat([prompt.input_ids[0], written])[None]).logits[0, len(run.prompt.ids) - 1 : -1]
    for step, row in zip(run.steps, reference.log_softmax(logits), strict=True):
        assert [top.logprob for top in step.top] == pytest.approx([row[top.id] for top in step.top], abs=1e-3)
