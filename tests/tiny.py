"""Tiny models for tests. Their weights come from a hash, so they are the same on every machine, for ever."""

import hashlib
import json
import math

import numpy as np
import tokenizers

from tokenglass.kernels.blocks import BLOCKS
from tokenglass.text.pieces import BYTE_SYMBOLS

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
MERGES = [("t", "h"), ("th", "e"), ("Ġ", "the"), ("i", "n"), ("Ġ", "a")]
TOKENS = len(CONTROLS) + 256 + len(MERGES)


def numbers(name, *shape, scale=1.0):
    """Uniform in [-scale, scale)."""
    bits = np.frombuffer(hashlib.shake_256(name.encode()).digest(4 * math.prod(shape)), "<i4")
    return (bits / 2**31 * scale).astype(np.float32).reshape(shape)


def random_blocks(name, kind, outputs, depth):
    """Any bits at all, with scales that keep the weights within about 0.5."""
    block = BLOCKS[kind]
    count = outputs * depth // block.weights
    words = np.frombuffer(hashlib.shake_256(name.encode()).digest(4 * block.words * count), np.uint8).reshape(count, -1)
    size = 0.4 / 2**block.bits / (64 if block.weights == 256 else 1)
    halves = (numbers(name + "scales", count, block.halves) * np.float32([size, 8 * size][: block.halves])).astype(
        "<f2"
    )
    exponents = np.uint8(122 + 2 * numbers(name + "scales", count, int(block.exponent)))
    fields = [exponents, halves.view(np.uint8), words][:: -1 if block.halves_last else 1]
    return np.concatenate(fields, axis=1).reshape(outputs, -1)


def byte_tokenizer():
    tokens = [*CONTROLS, *(BYTE_SYMBOLS[byte] for byte in range(256)), *("".join(pair) for pair in MERGES)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({token: n for n, token in enumerate(tokens)}, MERGES))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    return tokenizer


def sentencepiece_tokenizer():
    """Llama 2's kind: a dummy space, byte fallback, and a BOS of its own."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "r", "▁a", "▁r"]
    vocabulary = {token: n for n, token in enumerate(tokens)}
    model = tokenizers.models.BPE(vocabulary, [("▁", "a"), ("▁", "r")], unk_token="<unk>", byte_fallback=True)
    tokenizer, d = tokenizers.Tokenizer(model), tokenizers.decoders
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1, 0)])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(tokens[:3])
    return tokenizer


def save_tensors(path, tensors, dtype="float32"):
    import torch
    from safetensors.torch import save_file

    save_file({name: torch.tensor(values).to(getattr(torch, dtype)) for name, values in tensors.items()}, path)


def write_json(path, data):
    path.write_text(json.dumps(data), encoding="utf-8")
    return path


def edit_json(path, **changes):
    write_json(path, json.loads(path.read_text(encoding="utf-8")) | changes)


def save_model(folder, config, shapes, dtype, tokenizer, template, edit):
    folder.mkdir(parents=True, exist_ok=True)
    is_norm = lambda name, shape: len(shape) == 1 and name.endswith("weight")  # noqa: E731
    tensors = {name: numbers(name, *shape, scale=0.4) + is_norm(name, shape) for name, shape in shapes.items()}
    if edit:
        edit(tensors)
    save_tensors(folder / "model.safetensors", tensors, dtype)
    write_json(folder / "config.json", config)
    (tokenizer or byte_tokenizer()).save(str(folder / "tokenizer.json"))
    special = {"bos_token": "<s>", "eos_token": "</s>"} if tokenizer else {"eos_token": "<|im_end|>"}
    write_json(folder / "tokenizer_config.json", special | {"chat_template": template})
    return folder


def llama(folder, *, dtype="bfloat16", tokenizer=None, template=CHATML, edit=None, **changes):
    """No width is a multiple of a vector. `edit(tensors)` may change the weights before they are saved."""
    c = {
        "model_type": "llama",
        "vocab_size": TOKENS,
        "hidden_size": 42,
        "intermediate_size": 75,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 10,
        "max_position_embeddings": 400,
        "tie_word_embeddings": True,
    } | changes
    width, inner = c["hidden_size"], c["intermediate_size"]
    queries, keys = c["num_attention_heads"] * c["head_dim"], c["num_key_value_heads"] * c["head_dim"]
    layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {f"model.layers.{n}.{k}.weight": s for n in range(c["num_hidden_layers"]) for k, s in layer.items()}
    biased = ["self_attn"] * c.get("attention_bias", 0) + ["mlp"] * c.get("mlp_bias", 0)
    shapes |= {k.replace("weight", "bias"): s[:1] for k, s in shapes.items() if k.split(".")[3] in biased}
    shapes |= {"model.embed_tokens.weight": (c["vocab_size"], width), "model.norm.weight": (width,)}
    if not c["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (c["vocab_size"], width)
    return save_model(folder, c, shapes, dtype, tokenizer, template, edit)


def with_adapter(folder):
    """A Llama, with a LoRA adapter in the same folder."""
    stem = "base_model.model.model.layers.1.self_attn.q_proj.lora_"
    halves = {f"{stem}A.weight": numbers("A", 3, 42, scale=0.3), f"{stem}B.weight": numbers("B", 60, 3, scale=0.3)}
    save_tensors(llama(folder) / "adapter_model.safetensors", halves)
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": 3, "lora_alpha": 5})
    return folder


def gpt2(folder, *, dtype="float32", edit=None, **changes):
    c = {"model_type": "gpt2", "vocab_size": TOKENS, "n_embd": 36, "n_head": 3, "n_layer": 2, "n_positions": 400}
    c |= {"bos_token_id": 0, "eos_token_id": 0} | changes
    w = c["n_embd"]
    layer = {"ln_1": (w,), "ln_2": (w,), "attn.c_attn": (w, 3 * w), "attn.c_proj": (w, w)}
    layer |= {"mlp.c_fc": (w, 4 * w), "mlp.c_proj": (4 * w, w)}
    named = {f"h.{n}.{name}": shape for n in range(c["n_layer"]) for name, shape in layer.items()} | {"ln_f": (w,)}
    shapes = {f"{name}.weight": shape for name, shape in named.items()}
    shapes |= {f"{name}.bias": shape[-1:] for name, shape in named.items()}
    shapes |= {"wte.weight": (c["vocab_size"], w), "wpe.weight": (c["n_positions"], w)}
    return save_model(folder, c, shapes, dtype, None, None, edit)


def table(path, rules, *, vocabulary=None, **options):
    """By default the vocabulary is "<end>", then the tokens that the rules name."""
    named = ["<end>", *options.get("control", []), *(token for rule in rules for token in rule["next"])]
    data = {"format": 1, "vocabulary": vocabulary or list(dict.fromkeys(named)), "end": "<end>", "rules": rules}
    return write_json(path, data | options)


def scripted(path, tokens, **options):
    rules = [{"after": ">" + "".join(tokens[:n]), "next": {token: 1}} for n, token in enumerate([*tokens, "<end>"])]
    return table(path, rules[::-1], **options)
