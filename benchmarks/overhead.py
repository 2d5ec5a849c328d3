"""What a token costs outside the kernels' pass.

    python benchmarks/overhead.py [--model NAME] [--vocabulary 150000]

With --vocabulary, a copy of a tied safetensors model gets that many tokens: its embedding rows, repeated.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import tokenglass as tg
from tokenglass.models.transformer import Transformer

SAMPLERS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "temperature 0.8": {"temperature": 0.8},
    "temperature 0.8, top-k 40, top-p 0.95": {"temperature": 0.8, "top_k": 40, "top_p": 0.95},
    "temperature 0.8, top-p 0.95": {"temperature": 0.8, "top_p": 0.95},
}


def widened(name: str, vocabulary: int, folder: Path) -> Path:
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file, save_file

    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(hf_hub_download(name, file), folder / file)
    tensors, key = load_file(hf_hub_download(name, "model.safetensors")), "model.embed_tokens.weight"
    known = len(tensors[key])
    tensors[key] = torch.cat([tensors[key], tensors[key][torch.arange(vocabulary - known) % known] / 2])
    save_file(tensors, folder / "model.safetensors")
    config, tokenizer = (json.loads((folder / file).read_bytes()) for file in ("config.json", "tokenizer.json"))
    tokenizer["model"]["vocab"] |= {f"added{n}": n for n in range(known, vocabulary)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": vocabulary}))
    return folder


def overhead(name: str | Path, quantize: str | None, tokens: int, store: tg.Store) -> None:
    model = tg.load(name, quantize=quantize, speculate=False)
    network = model.engine.network
    assert isinstance(network, Transformer)
    in_passes, run_pass = [], network.pool.run

    def timed(operations: Any) -> None:
        start = time.perf_counter()
        run_pass(operations)
        in_passes.append(time.perf_counter() - start)

    network.pool.run = timed  # type: ignore[method-assign]
    model.on_run = store.keep
    for label, settings in [("", {}), *SAMPLERS.items()]:  # one turn to warm up
        stream = model.chat("Tell a long story.", stream=True, max_tokens=tokens, ignore_eos=True, seed=1, **settings)
        next(stream)
        in_passes.clear()
        start = time.perf_counter()
        "".join(stream)
        whole = time.perf_counter() - start
        outside = whole - sum(in_passes)
        if label:
            each = f"{1e3 * outside / len(in_passes):.2f} of {1e3 * whole / len(in_passes):.1f} ms"
            print(f"{network.vocabulary:,} tokens, {label}: {each}, {outside / whole:.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--vocabulary", type=int)
    parser.add_argument("--quantize")
    parser.add_argument("--tokens", type=int, default=128)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        name = widened(given.model, given.vocabulary, Path(scratch)) if given.vocabulary else given.model
        overhead(name, given.quantize, given.tokens, tg.Store(Path(scratch) / "store"))


if __name__ == "__main__":
    main()
