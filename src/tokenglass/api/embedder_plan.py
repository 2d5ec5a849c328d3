"""What can be known about an embedder before its weights are read, and how it is then put together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tokenglass.api.embedder import Embedder, StopCheck, TokenStates, Vectors
from tokenglass.api.load_plan import LoadPlan, Variant, identity_of
from tokenglass.base.errors import InputError, ModelError
from tokenglass.checkpoints.finding import AnyCheckpoint
from tokenglass.checkpoints.folder import Checkpoint, Language
from tokenglass.checkpoints.hashes import hash_of, hash_of_weights
from tokenglass.checkpoints.sentence_modules import MODULES, SentenceModules, has_modules, read_modules, tokenizer_for
from tokenglass.engine import sequence
from tokenglass.engine.loop import Engine
from tokenglass.models.config import Config
from tokenglass.models.encoder import BertEncoder
from tokenglass.models.encoder_families import (
    ENCODERS,
    TABLES,
    EncoderArchitecture,
    is_encoder,
    map_encoder,
    read_encoder,
)
from tokenglass.models.families import FAMILIES
from tokenglass.models.roles import Key
from tokenglass.models.weight_map import WeightMap
from tokenglass.models.weights import bytes_in_memory, kinds_in_memory
from tokenglass.runs.record import Identity

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
DECODER_BATCH = 1024  # tokens


def needs_encoder(checkpoint: AnyCheckpoint) -> bool:
    """Whether a model is an encoder, or else an embedder of no family that writes, to be refused as an embedder."""
    if not isinstance(checkpoint, Checkpoint):
        return False
    if has_modules(checkpoint):
        return not checkpoint.source.has("config.json") or str(checkpoint.config.get("model_type")) not in FAMILIES
    return is_encoder(checkpoint.config)


def no_pooling(name: str) -> ModelError:
    return ModelError(
        f"{name} is not an embedding model: it is not a folder whose {MODULES} states how its states are pooled. "
        f"Use one such as {DEFAULT_EMBEDDER}."
    )


def modules_of(checkpoint: AnyCheckpoint) -> SentenceModules:
    """Read what an embedder's small files say, and refuse whatever is not supported."""
    if not isinstance(checkpoint, Checkpoint) or not (has_modules(checkpoint) or is_encoder(checkpoint.config)):
        raise no_pooling(checkpoint.name)
    modules, config = read_modules(checkpoint.source), Config(checkpoint.config)
    config.among("model_type", [*ENCODERS, *FAMILIES])
    config.among("auto_map", (None,))  # its own code may do anything
    if not is_encoder(checkpoint.config):
        config.among("is_causal", (True,), True)
    elif any(word in str(config.get("architectures")) for word in ("Classification", "QuestionAnswering")):
        raise ModelError(
            f"{checkpoint.name} is a classifier or reranker, which is not supported. "
            f"Use an embedder such as {DEFAULT_EMBEDDER}."
        )
    return modules


def context_of(modules: SentenceModules, positions: int, asked: int | None) -> int:
    if asked is not None and asked > positions:
        raise InputError(f"context cannot be {asked:,}: this model has {positions:,} positions. Give fewer.")
    return asked or min(positions, modules.most_tokens or positions)


def _assemble(
    checkpoint: AnyCheckpoint,
    network: TokenStates,
    language: Language,
    modules: SentenceModules,
    identity: Identity,
    numerics: str | None,
) -> Embedder:
    """Build an embedder, with an identity that covers all that its vectors depend on."""
    tokenizer, notices = tokenizer_for(checkpoint.source, language.tokenizer, modules), list(language.notices)
    if not has_modules(checkpoint):
        notices.append(
            f"{checkpoint.name} states no pooling, so the states of its tokens are averaged. "
            "It may not have been trained to embed."
        )
    weights = hash_of([identity.weights, hash_of_weights(modules.tensors, 1)]) if modules.tensors else identity.weights
    config = hash_of([identity.config, modules.described(), numerics])
    identity = replace(identity, weights=weights, config=config, tokenizer=tokenizer.hash, template=None)
    return Embedder(network, tokenizer, modules, identity, notices)


@dataclass(frozen=True)
class EncoderPlan:
    checkpoint: AnyCheckpoint
    modules: SentenceModules
    architecture: EncoderArchitecture
    weight_map: WeightMap
    kinds: dict[Key, str]  # of the matrices that multiply
    quantize: str | None
    context: int
    batch_tokens: int

    @property
    def bytes(self) -> int:
        """The memory of the weights, and of the buffers at their fullest."""
        a, found = self.architecture, self.weight_map
        as_stored = [s.tensor for key, s in found.weights.items() if key not in self.kinds] + self.modules.tensors
        buffers = 4 * max(self.context, self.batch_tokens) * (10 * a.width + 2 * a.inner_width)
        return bytes_in_memory(found, self.kinds) + sum(tensor.size for tensor in as_stored) + buffers

    def load(self, threads: int) -> Embedder:
        a, language, capacity = self.architecture, self.checkpoint.language, max(self.context, self.batch_tokens)
        encoder = BertEncoder(a, self.weight_map, self.kinds, context=self.context, capacity=capacity, threads=threads)

        def compute(texts: Sequence[Sequence[int]], starts: Sequence[int], _: StopCheck) -> list[Vectors]:
            return [rows[start:] for rows, start in zip(encoder.forward(texts), starts, strict=True)]

        network = TokenStates(a.vocabulary, a.width, self.context, self.batch_tokens, compute)
        identity = identity_of(self.checkpoint, language, self.weight_map.tensors, threads)
        return _assemble(self.checkpoint, network, language, self.modules, identity, self.quantize)


def plan_encoder(checkpoint: AnyCheckpoint, variant: Variant, context: int | None, chunk_size: int) -> EncoderPlan:
    modules, architecture = modules_of(checkpoint), read_encoder(checkpoint.config)
    if given := [name for name, value in vars(variant).items() if name != "quantize" and value is not None]:
        raise InputError(f"{given[0]} cannot be set for an encoder such as {checkpoint.name}. Leave it out.")
    context = context_of(modules, architecture.context, context)
    found = map_encoder(architecture, checkpoint.tensors)
    multiplied = WeightMap({key: stored for key, stored in found.weights.items() if key[0] not in TABLES})
    kinds = kinds_in_memory(multiplied, variant.quantize)
    return EncoderPlan(checkpoint, modules, architecture, found, kinds, variant.quantize, context, 2 * chunk_size)


def _decoder_states(
    engine: Engine, texts: Sequence[Sequence[int]], starts: Sequence[int], check: StopCheck
) -> list[Vectors]:
    states: list[list[Vectors]] = [[] for _ in texts]
    readers = [lambda _, row, rows=rows: rows.append(row.copy()) for rows in states]
    sequences = [sequence.Sequence(engine, np.empty(0, np.intp), ids) for ids in texts]
    sequence.read_each(sequences, starts, readers, lambda *_: check())
    return [np.stack(rows) for rows in states]


def decoder_embedder(
    plan: LoadPlan, headless: Callable[[], Engine], identity: Identity, context: int | None
) -> Embedder:
    """Build the embedder of a decoder. `headless` starts an engine that gives its last states in place of logits."""
    modules, engine, width = modules_of(plan.checkpoint), headless(), plan.architecture.width
    context = context_of(modules, engine.network.context, context)
    network = TokenStates(engine.network.vocabulary, width, context, DECODER_BATCH, partial(_decoder_states, engine))
    numerics = f"{plan.numerics.quantization} {plan.numerics.cache} {plan.numerics.rotary} {plan.numerics.activations}"
    return _assemble(plan.checkpoint, network, plan.language, modules, identity, numerics)
