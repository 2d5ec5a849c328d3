"""Write models of well-known shapes with random weights, in the mix of types that llama.cpp calls Q4_K_M.

    python benchmarks/random_models.py PATH/TO/llama.cpp FOLDER [--only NAME ...]

The files are for `against_llama_cpp.py`, and have vocabularies from llama.cpp's source. Each is then used for a chat
of two turns. That passes if memory peaks within the file, the cache and 400 MB, and the second turn reads little more
than its new tokens.
"""

import argparse
import math
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tokenglass as tg
from tokenglass.checkpoints.gguf.header import read_gguf
from tokenglass.kernels.blocks import BLOCKS
from tokenglass.models.families import identify
from tokenglass.models.families.gguf import KEYS
from tokenglass.models.roles import is_matrix
from tokenglass.models.weight_map import Place, places

SPARE, READ_AGAIN = 400e6, 16  # bytes; tokens
QWEN = {"vocab_size": 248320, "head_dim": 256, "num_key_value_heads": 2, "hidden_size": 2048}
QWEN_KEYS = {"context_length": 262144, "embedding_length": 2048, "attention.head_count_kv": 2, "rope.freq_base": 1e7}
QWEN_KEYS |= {"attention.key_length": 256, "attention.value_length": 256, "rope.dimension_count": 64}
QWEN_KEYS |= {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "full_attention_interval": 4}
SLIDES = [(n + 1) % 5 != 0 for n in range(35)]
Shape = tuple[str, dict[str, Any], dict[str, Any]]  # a vocabulary, a config, and the same in GGUF's keys


def llama_3(layers: int, width: int, inner_width: int, vocabulary: str, tokens: int, *, tied: bool) -> Shape:
    keys = {"context_length": 131072, "embedding_length": width, "feed_forward_length": inner_width}
    keys |= {"block_count": layers, "attention.head_count": 32, "attention.head_count_kv": 8}
    config = {"model_type": "llama", "vocab_size": tokens, "tie_word_embeddings": tied}
    return vocabulary, config | {KEYS[key]: value for key, value in keys.items()}, keys | {"rope.freq_base": 5e5}


MODELS: dict[str, Shape] = {
    "llama3-8b": llama_3(32, 4096, 14336, "llama-bpe", 128256, tied=False),
    "llama3-quarter": llama_3(4, 2048, 8192, "llama-spm", 32000, tied=True),  # of the 1B's layers and vocabulary
    "qwen3.5-2b": (
        "qwen35",
        QWEN
        | {"model_type": "qwen3_5_text", "num_hidden_layers": 24, "num_attention_heads": 8, "intermediate_size": 6144}
        | {"linear_num_value_heads": 16, "tie_word_embeddings": True},
        QWEN_KEYS
        | {"block_count": 24, "attention.head_count": 8, "feed_forward_length": 6144, "ssm.time_step_rank": 16}
        | {"ssm.inner_size": 2048, "rope.dimension_sections": [11, 11, 10, 0]},
    ),
    "gemma4-e2b": (
        "gemma-4",
        {"model_type": "gemma4_text", "vocab_size": 262144, "hidden_size": 1536, "intermediate_size": 6144}
        | {"num_hidden_layers": 35, "num_attention_heads": 8, "num_key_value_heads": 1, "num_kv_shared_layers": 20}
        | {"use_double_wide_mlp": True, "layer_types": [f"{'sliding' if s else 'full'}_attention" for s in SLIDES]},
        {"context_length": 131072, "embedding_length": 1536, "feed_forward_length": [6144] * 15 + [12288] * 20}
        | {"block_count": 35, "attention.head_count": 8, "attention.head_count_kv": 1, "rope.freq_base": 1e6}
        | {"attention.key_length": 512, "attention.value_length": 512, "rope.dimension_count": 512}
        | {"attention.key_length_swa": 256, "attention.value_length_swa": 256, "rope.dimension_count_swa": 256}
        | {"attention.sliding_window": 512, "attention.sliding_window_pattern": SLIDES, "rope.freq_base_swa": 1e4}
        | {"attention.shared_kv_layers": 20, "embedding_length_per_layer_input": 256, "final_logit_softcapping": 30.0},
    ),
    "experts-8b": (  # 8 of the 40 layers of Qwen3.5-35B-A3B
        "qwen35",
        QWEN | {"model_type": "qwen3_5_moe_text", "num_hidden_layers": 8, "num_attention_heads": 16},
        QWEN_KEYS
        | {"block_count": 8, "attention.head_count": 16, "expert_count": 256, "expert_used_count": 8}
        | {"expert_feed_forward_length": 512, "expert_shared_feed_forward_length": 512, "ssm.time_step_rank": 32}
        | {"ssm.inner_size": 4096, "rope.dimension_sections": [11, 11, 10, 0]},
    ),
}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n<think>\n"
)


def kind_of(place: Place, layers: int, tied: bool) -> str | None:
    """The head gets 6 bits, and so do the values and the MLP's output in the outer layers and every third."""
    role, layer = place.key
    if not is_matrix(role, place.shape) or role in ("router", "shared_weight"):
        return None
    if layer is None:
        return "Q6_K" if role == ("embedding" if tied else "head") else "Q4_K"
    more = layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    return "Q6_K" if more and role in ("value", "delta_input", "down", "expert_down") else "Q4_K"


def random_values(place: Place, kind: str | None, rng: np.random.Generator) -> NDArray[Any]:
    """Any codes, with scales that centre the weights on 0 and keep a product about as large as its input."""
    role, shape, size = place.key[0], place.shape, place.shape[-1] ** -0.5
    if kind is None:
        centre = -1 if role == "delta_rate" else 1 if role.endswith(("norm", "scale")) else 0
        return (centre + rng.normal(0, size if shape[1:] else 0.05, shape)).astype(np.float32)
    block = BLOCKS[kind]
    count = math.prod(shape) // block.weights
    blocks = rng.integers(0, 2**64, count * block.bytes // 8 + 1, np.uint64).view(np.uint8)[: count * block.bytes]
    blocks = blocks.reshape(count, block.bytes)
    if kind == "Q6_K":
        blocks[:, -2:] = np.array([size / 1400], np.float16).view(np.uint8)
    else:
        blocks[:, :4] = np.array([size / 150, size / 20], np.float16).view(np.uint8)
        blocks[:, 4:16] = [32] * 8 + [0] * 4
        blocks[:, 4:12] |= 0x80  # every small scale and minimum is 32
    return blocks.reshape(*shape[:-1], -1)


def write(path: Path, vocabularies: Path, vocabulary: str, config: dict[str, Any], keys: dict[str, Any]) -> None:
    import gguf

    (family, architecture), rng = identify(config), np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, family.gguf.architecture)
    found = read_gguf(vocabularies / f"ggml-vocab-{vocabulary}.gguf").metadata
    spare = range(len(found["tokenizer.ggml.tokens"]), architecture.vocabulary)
    found["tokenizer.ggml.tokens"] += [f"w{n}" for n in spare]
    found["tokenizer.ggml.token_type"] += [1] * len(spare)
    found |= {"tokenizer.chat_template": CHATML} if vocabulary != "gemma-4" else {}
    own = {f"{writer.arch}.{key}": v for key, v in (keys | {"attention.layer_norm_rms_epsilon": 1e-6}).items()}
    for key, value in (own | {key: v for key, v in found.items() if key.startswith("tokenizer.")}).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    if vocabulary == "gemma-4":
        writer.add_tensor("rope_freqs.weight", np.array([1] * 64 + [1e30] * 192, np.float32))
    tied = bool(architecture.default_head)
    for place in places(family.gguf.naming, architecture):
        if place.key[0] != "head" or not tied:
            name = place.name + ("" if place.name.endswith(("ssm_a", ".bias")) else ".weight")
            blocks = kind_of(place, len(architecture.layers), tied)
            stored = gguf.GGMLQuantizationType[blocks] if blocks else None
            writer.add_tensor(name, random_values(place, blocks, rng), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def chat(path: Path) -> tuple[float, int, int]:
    """Return the peak memory beyond the file and the cache, and the second turn's new tokens and those that it read."""
    model = tg.load(path)
    conversation = tg.Conversation(model, max_tokens=16, ignore_eos=True, seed=1)
    first, second = conversation.send("The tide is out. " * 200), conversation.send("And later?")
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    new, read = second.usage.prompt_tokens - first.usage.prompt_tokens, second.usage.prompt_tokens
    return peak - path.stat().st_size - model.engine.cache.used_bytes, new, read - second.usage.cached_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama_cpp", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=[*MODELS])
    given, passed = parser.parse_args(), True
    given.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as apart:  # each with its own peak
        for name in given.only:
            if not (path := given.folder / f"{name}.gguf").exists():
                apart.submit(write, path, given.llama_cpp / "models", *MODELS[name]).result()
            more, new, read = apart.submit(chat, path).result()
            print(f"{name}: {path.stat().st_size / 1e9:.2f} GB, and {more / 1e6:.0f} MB beside the file and the cache.")
            print(f"  The second turn has {new} more tokens, and reads {read}.", flush=True)
            passed &= more <= SPARE and read <= new + READ_AGAIN
    sys.exit(not passed)


if __name__ == "__main__":
    main()
