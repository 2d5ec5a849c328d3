"""Tiny embedding models, in the old layout of sentence-transformers. Their weights come from a hash."""

import string

import tiny
import tokenizers
from tiny import numbers, write_json

TEXTS = ["The cat sat.", "", "  Émile's café, 两个\r\n", "a [SEP] b <pad> c", "the rain in the hills " * 7]
WORDS = ["the", "cat", "sat", "rain", "in"]
SIZES = {"hidden_size": 42, "intermediate_size": 75, "num_hidden_layers": 2, "num_attention_heads": 3}
CLASSES = {"bert": "BertTokenizer", "distilbert": "BertTokenizer", "xlm-roberta": "XLMRobertaTokenizer"}


def word_pieces():
    letters = [*string.ascii_letters, "é", "É"]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return [*special, *WORDS, *letters, *(f"##{letter}" for letter in letters), *string.punctuation, "两"]


def save_tokenizer(folder, kind):
    if CLASSES.get(kind) == "BertTokenizer":
        return (folder / "vocab.txt").write_text("\n".join(word_pieces()) + "\n", encoding="utf-8")
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    pieces = [*special, *(f"▁{word}" for word in WORDS), "▁", *string.ascii_letters, *string.punctuation]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 3))
    p, around = tokenizers.pre_tokenizers, [("<s>", 0), ("</s>", 2)]
    tokenizer.pre_tokenizer = p.Sequence([p.WhitespaceSplit(), p.Metaspace()])
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A </s>", special_tokens=around)
    tokenizer.add_special_tokens(special)
    return tokenizer.save(str(folder / "tokenizer.json"))


def with_modules(folder, width, modes=("mean_tokens",), after=("Normalize",), settings=None, model=None, **pooling):
    """`after` holds "Normalize", or a Dense module as its outputs and its activation."""
    names = ["Transformer", "Pooling", *(step if isinstance(step, str) else "Dense" for step in after)]
    paths = [f"{n}_{name}" if n else "" for n, name in enumerate(names)]
    kinds = [f"sentence_transformers.models.{name}" for name in names]
    modules = [{"idx": n, "name": str(n), "path": paths[n], "type": kinds[n]} for n in range(len(names))]
    write_json(folder / "modules.json", modules)
    for path in paths:
        (folder / path).mkdir(exist_ok=True)
    flags = {f"pooling_mode_{mode}": mode in modes for mode in ("mean_tokens", *modes)}
    write_json(folder / paths[1] / "config.json", {"word_embedding_dimension": width, **flags, **pooling})
    write_json(folder / "sentence_bert_config.json", settings or {})
    write_json(folder / "config_sentence_transformers.json", model or {})
    width *= len(modes)
    for path, step in zip(paths[2:], after, strict=True):
        if not isinstance(step, str):
            config = {"in_features": width, "out_features": step[0], "activation_function": f"torch.nn.{step[1]}"}
            write_json(folder / path / "config.json", config)
            weights = {"weight": numbers(path, step[0], width, scale=0.2), "bias": numbers(path, step[0])}
            tiny.save_tensors(folder / path / "model.safetensors", {f"linear.{k}": v for k, v in weights.items()})
            width = step[0]
    return folder


def encoder(folder, kind="bert", *, dtype="float32", config=None, edit=None, **modules):
    """No width is a multiple of a vector. `modules` are the options of `with_modules`."""
    import torch
    import transformers

    sizes = SIZES | {"vocab_size": 170, "max_position_embeddings": 200} | (config or {})
    if kind == "distilbert":
        sizes["hidden_dim"] = sizes.pop("intermediate_size")
    stated = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device("meta"):
        shapes = {name: t.shape for name, t in transformers.AutoModel.from_config(stated).state_dict().items()}
    tensors = {k: numbers(k, *s, scale=0.4) + (len(s) == 1 and k.endswith("weight")) for k, s in shapes.items()}
    if edit:
        edit(tensors)
    stated.save_pretrained(folder)
    tiny.save_tensors(folder / "model.safetensors", tensors, dtype)
    save_tokenizer(folder, kind)
    named = {"tokenizer_class": CLASSES.get(kind, "PreTrainedTokenizerFast"), "model_max_length": int(1e30)}
    write_json(folder / "tokenizer_config.json", named | ({} if kind in CLASSES else {"pad_token": "<pad>"}))
    return with_modules(folder, sizes["hidden_size"], **modules)


def decoder(folder, *, tied=True, modes=("lasttoken",), **modules):
    """Saved as Qwen3-Embedding is: no head, no prefix to the names, and an end token after each text."""

    def edit(tensors):
        norms = [f"layers.{n}.self_attn.{name}_norm.weight" for n in range(2) for name in "qk"]
        bare = {name[6:]: tensors.pop(name) for name in list(tensors) if name.startswith("model.")}
        tensors.clear()
        tensors.update(bare | {name: numbers(name, 10, scale=0.4) + 1 for name in norms})

    tokenizer, end = tiny.byte_tokenizer(), [("<|endoftext|>", 0)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <|endoftext|>", special_tokens=end)
    tiny.llama(folder, dtype="float32", tokenizer=tokenizer, edit=edit, model_type="qwen3", tie_word_embeddings=tied)
    named = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    write_json(folder / "tokenizer_config.json", named | {"chat_template": tiny.CHATML})
    return with_modules(folder, 42, modes, **modules)
