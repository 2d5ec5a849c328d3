"""All that can be settled and checked about a training before torch is loaded."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tokenglass.api.load_plan import LoadPlan, Variant, plan_load
from tokenglass.api.names import load_language, table_path
from tokenglass.base.errors import InputError, ModelError
from tokenglass.base.notices import announce
from tokenglass.checkpoints.finding import find_checkpoint
from tokenglass.checkpoints.folder import Checkpoint, Language
from tokenglass.models.families import WRAPPERS
from tokenglass.train.corpus import AnyPath, Corpus, Files, hold_out, read_corpus
from tokenglass.train.curve import known_trainings
from tokenglass.train.encoding import Encoder
from tokenglass.train.measures import require_held_out
from tokenglass.train.provenance import Data, Provenance, read_provenance
from tokenglass.train.transformer.chats import ChatFormat
from tokenglass.train.transformer.config import TrainingConfig, held_out_share, new_config, resumed_config, scheduled
from tokenglass.train.transformer.dataset import LONGEST_CONTEXT, Dataset, prepare
from tokenglass.train.vocabularies import CHAT_TEMPLATE, choose_language


@dataclass(frozen=True)
class TrainingJob:
    config: TrainingConfig
    provenance: Provenance
    base: LoadPlan | None  # the model whose shape and weights it starts from
    encoder: Encoder
    end_ids: frozenset[int]
    dataset: Dataset
    held: Corpus


def _base(place: AnyPath, revision: str | None) -> LoadPlan:
    name = os.fspath(place)
    if table_path(name) or not isinstance(checkpoint := find_checkpoint(name, revision), Checkpoint):
        raise ModelError(f"{name} cannot be trained. Give a transformer in safetensors, as a folder or a hub name.")
    if str(checkpoint.config.get("model_type")) in WRAPPERS:
        raise ModelError(f"{name} also reads images, and cannot be trained here. Give a model for text alone.")
    return plan_load(checkpoint, Variant())


def _job(
    config: TrainingConfig,
    provenance: Provenance,
    base: LoadPlan | None,
    language: Language,
    kept: Corpus,
    held: Corpus,
) -> TrainingJob:
    encoder, most = Encoder(language), base.architecture.context if base else max(config.context, LONGEST_CONTEXT)
    if config.context > most:
        raise InputError(f"context cannot be {config.context:,}: this model has {most:,} positions. Give fewer.")
    end_ids = base.checkpoint.end_ids if base else frozenset({encoder.eos} if encoder.eos is not None else ())
    form = ChatFormat(language, end_ids, provenance.started[:19])
    dataset = prepare(kept, held, encoder, form, config.context, most)
    config = scheduled(replace(config, context=dataset.context), len(dataset.examples))
    return TrainingJob(config, replace(provenance, settings=asdict(config)), base, encoder, end_ids, dataset, held)


def new_job(
    files: Files, parent: AnyPath | None, revision: str | None, lora: bool, given: Mapping[str, Any], threads: int
) -> TrainingJob:
    if revision and parent is None:
        raise InputError("--revision picks a version of the model given with --from. Give that, or leave it out.")
    config = new_config(given, parent is not None, lora)
    corpus = read_corpus(files, config.lines)
    if corpus.chats and config.lines:
        raise InputError(f"{corpus.name} holds conversations, and --lines is for plain text. Leave it out.")
    share = held_out_share(config, sum(map(len, corpus.prose()))) if config.held_out is None else config.held_out
    kept, held = hold_out(corpus, share)
    base = None if parent is None else _base(parent, revision)
    language = (
        base.checkpoint.language if base else choose_language(config.tokenizer or "", kept.prose(), config.vocab_size)
    )
    if corpus.chats and not language.template:
        if "eos_token" not in language.special_tokens:
            raise InputError("The tokenizer has no end token to close an answer with. Use one that has.")
        if base:
            announce(f"{base.checkpoint.name} has no chat template, so the checkpoint gets a plain one.")
        language = replace(language, template=CHAT_TEMPLATE)
    provenance = Provenance(
        kind="transformer", parent=base.identity(threads) if base else None, data=Data.of(corpus), settings={}
    )
    job = _job(replace(config, held_out=share), provenance, base, language, kept, held)
    if config.held_out:
        require_held_out(len(job.dataset.held_out), corpus)
    elif held:
        announce(f"{share:.1%} of the data is held out to test on, and is not learned. --held-out 0 keeps none back.")
    return job


def resumed_job(
    files: Files,
    folder: Path,
    parent: AnyPath | None,
    revision: str | None,
    lora: bool,
    given: Mapping[str, Any],
    threads: int,
) -> TrainingJob:
    """Rebuild a checkpoint's job. Whatever is given again must be what it was."""
    provenance = read_provenance(folder)
    config = resumed_config(provenance.settings, given, folder)
    was = provenance.parent
    if (lora and config.method != "lora") or ((parent is not None or revision) and not was):
        raise InputError(
            f"{folder} was started in another way. With --resume, leave --lora, --from and --revision out."
        )
    corpus = read_corpus(files, config.lines)
    if corpus.hash() != provenance.data.hash:
        raise InputError(
            f"{corpus.name} is not the data that {folder} was started on ({', '.join(provenance.data.files)}). "
            f"Give that, or start a new training with --from {folder}."
        )
    base = None
    if was and (parent is not None or revision or config.method == "lora"):
        if parent is None and not was.revision and str(folder.resolve()) not in (t.folder for t in known_trainings()):
            raise InputError(
                f"{folder} came from elsewhere and names its parent at {was.name}, which is not opened unasked. "
                "Give that model with --from."
            )
        base = _base(
            was.name if parent is None else parent, revision or (was.revision if parent in (None, was.name) else None)
        )
        if base.identity(threads).weights != was.weights:
            raise InputError(
                f"{base.checkpoint.name} is not the model that {folder} was started from. Give that with --from."
            )
    base = base or _base(folder, None)
    return _job(config, provenance, base, load_language(folder), *hold_out(corpus, config.held_out or 0))
