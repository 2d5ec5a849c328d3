"""Pass a small random model of each family through llama.cpp's converter, and compare the file with transformers.

    python benchmarks/against_converter.py PATH/TO/llama.cpp [--save-sample]

Each is converted plainly, and with its tensors fused. `--save-sample` rewrites the files that the tests keep.
"""

import argparse
import contextlib
import json
import logging
import runpy
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import tokenglass as tg

IDS = [n * 101 % 256 for n in range(48)]
FUSING = "--fuse-qkv", "--fuse-gate-up-exps"
EXPERTS_STAY_APART = "qwen3_moe", "gpt_oss"  # the converter has no name for their fused tensors


def use_sources(llama_cpp: Path) -> None:
    """Make the converter, its own gguf package and our test models importable."""
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py"), str(Path(__file__).parents[1] / "tests")]


def _write_vocabulary(converter: Any) -> None:
    with mock.patch.object(type(converter), "get_vocab_base_pre", lambda *_: "gpt-2"):
        converter._set_vocab_gpt2()


@contextlib.contextmanager
def any_tokenizer() -> Iterator[None]:
    """Have the converter store the tests' byte tokenizer. It refuses any that it does not know."""
    import conversion

    plain = conversion.get_model_class
    with contextlib.ExitStack() as patches:

        def patched(*given: Any, **options: Any) -> Any:
            for kind in (found := plain(*given, **options), *vars(found).values()):
                if hasattr(kind, "set_vocab"):
                    patches.enter_context(mock.patch.object(kind, "set_vocab", _write_vocabulary))
            if hasattr(found, "Ministral3Model"):  # it hands its work to that class
                found.set_vocab = lambda converter: converter.impl.set_vocab()
            return found

        patches.enter_context(mock.patch.object(conversion, "get_model_class", patched))
        yield


def convert(llama_cpp: Path, folder: Path, gguf: Path, *options: str) -> Path:
    words = ["convert", str(folder), "--outfile", str(gguf), "--outtype", "f32", "--model-name", gguf.stem, *options]
    with any_tokenizer(), mock.patch.object(sys, "argv", words):
        runpy.run_path(str(llama_cpp / "convert_hf_to_gguf.py"), run_name="__main__")
    return gguf


def add_prediction_layer(folder: Path) -> None:
    """Give a Qwen3.5 the layer that its published weights have and transformers leaves out."""
    import torch
    from safetensors.torch import load_file, save_file

    config, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    text, part = config["text_config"], "layers.2."
    width, text["mtp_num_hidden_layers"] = text["hidden_size"], 1
    more = {f"mtp.layers.0.{n.split(part)[1]}": t.clone() for n, t in tensors.items() if f"language_model.{part}" in n}
    more |= {f"mtp.{n}.weight": torch.ones(width) for n in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    save_file(tensors | more | {"mtp.fc.weight": torch.ones(width, 2 * width)}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama_cpp", type=Path)
    parser.add_argument("--save-sample", action="store_true")
    given = parser.parse_args()
    use_sources(given.llama_cpp)
    import converted
    import families
    import reference

    logging.disable(logging.WARNING)
    worst = 0.0
    with tempfile.TemporaryDirectory() as place:
        root = Path(place)
        print(f"{'largest difference':18} {'folder':>8} {'GGUF':>8} {'fused':>8}")
        for name in converted.CASES:
            folder = families.save(theirs := converted.build(name), root / name)
            if name.startswith("qwen3_5"):
                add_prediction_layer(folder)
            if name == "granite4":  # as it is published; the converter takes any other kind of layer for Mamba
                (config := folder / "config.json").write_text(config.read_text().replace("full_attention", "attention"))
            plain = convert(given.llama_cpp, folder, root / f"{name}.gguf")
            fusing = FUSING[:1] if name in EXPERTS_STAY_APART else FUSING
            fused = convert(given.llama_cpp, folder, folder / "fused.gguf", *fusing)
            found = [reference.worst_difference(tg.load(path), theirs, IDS) for path in (folder, plain, fused)]
            print(f"{name:18}", *(f"{difference:8.1e}" for difference in found), flush=True)
            worst = max(worst, *found)
        if given.save_sample:
            with tarfile.open(converted.SAMPLE, "w:xz", preset=9) as archive:
                for path in sorted(root.glob("*.gguf")):
                    archive.add(path, path.name)
    sys.exit(not worst < 1e-3)


if __name__ == "__main__":
    main()
