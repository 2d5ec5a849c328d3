"""A checkpoint: an ordinary Hugging Face folder, with the state of its training beside it.

The state is one file that holds the trained weights too, so a crash between two files can never pair one step's
weights with another's optimizer.
"""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch
import xxhash
from safetensors import SafetensorError, safe_open

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.checkpoints.folder import Checkpoint
from tokenglass.checkpoints.sources import FolderSource
from tokenglass.train.curve import CURVE, PROVENANCE, Curve, read_curve, register
from tokenglass.train.output import HELD_OUT, STATE, TOKENIZER_FILES, Output, write_json, write_language
from tokenglass.train.transformer.job import TrainingJob
from tokenglass.train.transformer.network import config_of, save_tensors, write_weights
from tokenglass.train.transformer.trainer import Trainer

FORMAT = "1"
AVERAGES = ("exp_avg", "exp_avg_sq")  # AdamW's, of each gradient and of its square


def _write_unchanging(job: TrainingJob, folder: Path) -> None:
    language = job.encoder.language
    if job.base:
        source = job.base.checkpoint.source
        for name in filter(source.has, (*TOKENIZER_FILES, "generation_config.json")):
            shutil.copyfile(source.fetch(name), folder / name)
        (folder / "tokenizer.json").write_bytes(language.tokenizer.source.encode())  # the base may have had none
        if language.template and language.template != Checkpoint(FolderSource(folder)).template:
            (folder / "chat_template.jinja").write_bytes(language.template.encode())
    else:
        write_language(folder, language)
    write_json(folder / "config.json", config_of(job))
    write_json(folder / PROVENANCE, job.provenance)
    if len(job.held.texts) == 1 and not job.held.lines:
        (folder / HELD_OUT).write_bytes(job.held.texts[0].encode())


def _checksum(step: int, threads: int, tensors: Iterable[Any]) -> str:
    digest = xxhash.xxh3_128(b"%d %d" % (step, threads))
    for tensor in tensors:
        digest.update(tensor.detach().contiguous().numpy())
    return digest.hexdigest()


def save(trainer: Trainer, curve: Curve, output: Output) -> None:
    tensors = {}
    for name, parameter in trainer.parameters.items():
        tensors[f"weights/{name}"] = parameter
        tensors |= {f"{average}/{name}": trainer.optimizer.state[parameter][average] for average in AVERAGES}
    step, threads = len(curve.points), torch.get_num_threads()
    notes = {
        "format": FORMAT,
        "step": step,
        "examples": step * trainer.job.config.batch_size,
        "threads": threads,
        "checksum": _checksum(step, threads, (tensors[name] for name in sorted(tensors))),
    }
    with output.draft() as draft:
        if not output.owned:
            _write_unchanging(trainer.job, draft)
        write_weights(trainer.model, trainer.job, draft)
        (draft / CURVE).write_bytes(msgspec.json.encode(curve))
        save_tensors(tensors, draft / STATE, {key: str(value) for key, value in notes.items()})
    register(output.folder, running=True)


def restore(trainer: Trainer, folder: Path, threads: int | None) -> Curve:
    """Restore the trainer to its saved step, and return the curve up to there."""
    path, remedy = folder / STATE, f"go on from its weights with --from {folder} and a new --out"
    try:
        curve = read_curve(folder)
    except InputError as error:
        raise InputError(f"{error} Otherwise, {remedy}.") from None
    try:
        with safe_open(path, "pt") as state, torch.no_grad():
            notes = state.metadata() or {}
            if notes.get("format") != FORMAT:
                raise InputError(f"{path} is not in format {FORMAT}, which this release reads. Upgrade tokenglass.")
            step, earlier_threads = int(notes["step"]), int(notes["threads"])
            stored = (state.get_tensor(name).float() for name in sorted(state.keys()))
            if "checksum" in notes and notes["checksum"] != _checksum(step, earlier_threads, stored):
                raise ValueError("it does not match its checksum")
            if not (0 < step <= min(len(curve.points), trainer.job.config.steps) and 0 < earlier_threads <= 1024):
                raise ValueError(f"its step does not fit {CURVE}")
            for name, parameter in trainer.parameters.items():
                weights, *averages = (
                    state.get_tensor(f"{part}/{name}").float().clone() for part in ("weights", *AVERAGES)
                )
                if any(tensor.shape != parameter.shape for tensor in (weights, *averages)):
                    raise ValueError(f"{name} has another shape")
                parameter.copy_(weights)
                trainer.optimizer.state[parameter] = dict(
                    zip(AVERAGES, averages, strict=True), step=torch.tensor(float(step))
                )
    except InputError:
        raise
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Get a fresh copy, or {remedy}.") from None
    if threads not in (None, earlier_threads):
        announce(
            f"This training ran with --threads {earlier_threads}. With {threads}, the weights' last bits may differ."
        )
    torch.set_num_threads(threads or earlier_threads)
    return replace(curve, points=curve.points[:step], checks=tuple(c for c in curve.checks if c.step <= step))
