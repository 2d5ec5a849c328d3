"""BERT and its relatives: what their configs say, and which tensor fills which role."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tokenglass.base.errors import ModelError
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.models.config import LAYER_LIMIT, Config
from tokenglass.models.weight_map import Stored, WeightMap, check_tensor

ACTIVATIONS = {"gelu": "erf_gelu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu", "silu": "silu", "swish": "silu"}
TABLES = ("embedding", "positions", "token_types", "distances")  # the roles that are looked up, not multiplied
BUCKETS = 32  # of distances between tokens, in MPNet
_LAYER = "encoder.layer.{}."
_BERT = {
    "embedding": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    **{role: f"{_LAYER}attention.self.{role}" for role in ("query", "key", "value")},
    "output": _LAYER + "attention.output.dense",
    "output_norm": _LAYER + "attention.output.LayerNorm",
    "up": _LAYER + "intermediate.dense",
    "down": _LAYER + "output.dense",
    "down_norm": _LAYER + "output.LayerNorm",
}
_PROJECTIONS = {role: role[0] for role in ("query", "key", "value", "output")}
_MPNET = {
    **{role: f"{_LAYER}attention.attn.{letter}" for role, letter in _PROJECTIONS.items()},
    "output_norm": _LAYER + "attention.LayerNorm",
    "distances": "encoder.relative_attention_bias",
}
_DISTILBERT = {
    **{role: f"attention.{letter}_lin" for role, letter in _PROJECTIONS.items()},
    "output": "attention.out_lin",
    "output_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "down_norm": "output_layer_norm",
}
# Heads for pretraining, and tensors that follow from the config. No embedding passes through them.
_NOT_USED = ("pooler.", "cls.", "lm_head.", "vocab_", "embeddings.position_ids", "embeddings.token_type_ids")


@dataclass(frozen=True)
class EncoderFamily:
    prefix: str  # stands before every name in a model that was saved with a head
    names: Mapping[str, str]  # role to tensor, with {} for the layer
    positions_skip_padding: bool = False  # they count from the padding id + 1
    keys: Mapping[str, str] = field(default_factory=dict)  # BERT's config keys, to this family's


BERT = EncoderFamily("bert.", _BERT | {"token_types": "embeddings.token_type_embeddings"})
ROBERTA = replace(BERT, prefix="roberta.", positions_skip_padding=True)
ENCODERS = {
    "bert": BERT,
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert"), ROBERTA),
    "mpnet": EncoderFamily("mpnet.", _BERT | _MPNET, positions_skip_padding=True),
    "distilbert": EncoderFamily(
        "distilbert.",
        _BERT | {role: "transformer.layer.{}." + name for role, name in _DISTILBERT.items()},
        keys={
            "hidden_size": "dim",
            "intermediate_size": "hidden_dim",
            "num_attention_heads": "n_heads",
            "num_hidden_layers": "n_layers",
            "hidden_act": "activation",
        },
    ),
}


@dataclass(frozen=True)
class EncoderArchitecture:
    family: EncoderFamily
    vocabulary: int
    positions: int
    token_types: int
    width: int
    inner_width: int
    heads: int
    layers: int
    epsilon: float
    activation: str
    padding_id: int | None  # where positions count from it

    @property
    def context(self) -> int:
        return self.positions - (0 if self.padding_id is None else self.padding_id + 1)

    def shape_of(self, role: str) -> tuple[int, ...]:
        rows = {"embedding": self.vocabulary, "positions": self.positions, "token_types": self.token_types}
        others = {"up": (self.inner_width, self.width), "down": (self.width, self.inner_width)}
        others["distances"] = BUCKETS, self.heads
        return (self.width,) if role.endswith("norm") else others.get(role, (rows.get(role, self.width), self.width))


def is_encoder(config: Mapping[str, Any]) -> bool:
    return str(config.get("model_type")) in ENCODERS


def read_encoder(values: Mapping[str, Any]) -> EncoderArchitecture:
    config, family = Config(values), ENCODERS[values["model_type"]]

    def key(name: str) -> str:
        return family.keys.get(name, name)

    config.among("position_embedding_type", ("absolute",), "absolute")
    config.among("relative_attention_num_buckets", (BUCKETS,), BUCKETS)
    config.among("quantization_config", (None,))
    for flag in ("is_decoder", "add_cross_attention"):
        config.among(flag, (False,), False)
    width, heads = config.count(key("hidden_size"), 768), config.count(key("num_attention_heads"), 12)
    if width % heads:
        raise config.wrong(key("num_attention_heads"), f"a divisor of {key('hidden_size')} ({width})")
    positions = config.count("max_position_embeddings", 512, low=3)
    return EncoderArchitecture(
        family,
        vocabulary=config.count("vocab_size"),
        positions=positions,
        token_types=config.count("type_vocab_size", 2),
        width=width,
        inner_width=config.count(key("intermediate_size"), 3072),
        heads=heads,
        layers=config.count(key("num_hidden_layers"), 12, LAYER_LIMIT),
        epsilon=config.number("layer_norm_eps", 1e-12),
        activation=ACTIVATIONS[config.among(key("hidden_act"), ACTIVATIONS, "gelu")],
        padding_id=config.count("pad_token_id", 1, positions - 2, low=0) if family.positions_skip_padding else None,
    )


def _usual_name(name: str, prefix: str) -> str:
    return name.removeprefix(prefix).replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def map_encoder(architecture: EncoderArchitecture, tensors: Mapping[str, Tensor]) -> WeightMap:
    """Find the tensor of each role. Every role is filled and every tensor of the encoder used, or this raises."""
    family, found = architecture.family, WeightMap()
    left = {_usual_name(name, family.prefix): tensor for name, tensor in tensors.items()}

    def take(name: str, shape: tuple[int, ...]) -> Stored:
        if name not in left:
            raise ModelError(f"The tensor {name} is missing. Use complete weights, with their own config.")
        check_tensor(left[name], shape)
        return Stored(left.pop(name), 0, shape)

    for role, pattern in family.names.items():
        for layer in range(architecture.layers) if "{}" in pattern else [None]:
            name, shape = pattern.format(layer), architecture.shape_of(role)
            found.weights[role, layer] = take(f"{name}.weight", shape)
            if role not in TABLES:
                found.biases[role, layer] = take(f"{name}.bias", shape[:1])
    if spare := sorted(name for name in left if not name.startswith(_NOT_USED)):
        raise ModelError(
            f"An embedding has no use for {len(spare)} of the tensors, such as {spare[0]}. "
            "Use an embedding model, with its own config."
        )
    return found
