"""What a sentence-transformers folder says about turning a text into a vector, in its old and current layouts."""

import json
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from tokenglass.base.errors import ModelError
from tokenglass.base.files import read_text
from tokenglass.checkpoints.finding import AnyCheckpoint
from tokenglass.checkpoints.folder import WEIGHTS, Checkpoint
from tokenglass.checkpoints.safetensors import read_tensors
from tokenglass.checkpoints.sources import Source
from tokenglass.checkpoints.tensors import Tensor
from tokenglass.checkpoints.tokenizer_config import TokenizerConfig
from tokenglass.kernels.blocks import FLOAT_BYTES
from tokenglass.text.tokenizer import Tokenizer

T = TypeVar("T")
Size = Annotated[int, msgspec.Meta(ge=1)]
Mode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
MODULES = "modules.json"
_OLD_MODES: dict[str, Mode] = {  # in the order in which their results are joined
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_SETTINGS = [f"sentence_{kind}_config.json" for kind in ("bert", "roberta", "distilbert", "camembert", "xlm-roberta")]
_ON_THE_VECTOR = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
_PLAIN_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}


class _Module(msgspec.Struct):
    type: str
    path: str = ""


class _TransformerSettings(msgspec.Struct):
    max_seq_length: Size | None = None
    do_lower_case: bool | None = False
    unpad_inputs: Any = None  # a matter of speed


class _TokenizerSettings(msgspec.Struct):
    model_max_length: Annotated[float, msgspec.Meta(ge=1)] | None = None
    truncation_side: Literal["left", "right"] = "right"


class _Normalizing(msgspec.Struct):
    normalizer: dict[str, Any] | None = None


class _PoolingSettings(msgspec.Struct):
    pooling_mode: Mode | Annotated[list[Mode], msgspec.Meta(min_length=1)] | None = None
    include_prompt: bool = True


class _DenseSettings(msgspec.Struct):
    in_features: Size
    out_features: Size
    bias: bool = True
    activation_function: str = "torch.nn.Tanh"


class _ModelSettings(msgspec.Struct):
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    similarity_fn_name: Literal["cosine", "dot", "euclidean", "manhattan"] | None = None
    truncate_dim: Size | None = None
    model_type: Literal["SentenceTransformer"] = "SentenceTransformer"


@dataclass(frozen=True)
class DenseModule:
    weight: Tensor
    bias: Tensor | None
    activation: str


@dataclass(frozen=True)
class SentenceModules:
    modes: tuple[str, ...] = ("mean",)
    include_prompt: bool = True  # in the pooling
    layers: tuple[DenseModule | Literal["normalise"], ...] = ()  # after the pooling
    most_tokens: int | None = None
    cut_left: bool = False
    lower_case: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str | None = None  # a name
    similarity: str = "cosine"
    most_dimensions: int | None = None

    @property
    def tensors(self) -> list[Tensor]:
        dense = [layer for layer in self.layers if isinstance(layer, DenseModule)]
        return [tensor for layer in dense for tensor in (layer.weight, layer.bias) if tensor]

    def described(self) -> dict[str, Any]:
        """All of it but the weights, as JSON."""
        return vars(self) | {"layers": [getattr(layer, "activation", layer) for layer in self.layers]}


def has_modules(checkpoint: AnyCheckpoint) -> bool:
    return isinstance(checkpoint, Checkpoint) and checkpoint.source.has(MODULES)


def _read(source: Source, file: str, kind: type[T], absent: str | None = "{}") -> T:
    text = read_text(source.fetch(file)) if source.has(file) else absent
    if text is None:
        raise ModelError(f"{source.name} has no {file}, which its {MODULES} calls for. Download the whole model.")
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(
            f"{file} of {source.name} is damaged or asks for what is not supported ({error}). Use another model."
        ) from None


def _read_all(source: Source, file: str, kind: type[T], usual: dict[str, Any], absent: str | None = "{}") -> T:
    """Read settings, and refuse any other key that is set, unless it has its `usual` value."""
    known = getattr(kind, "__struct_fields__", ())
    for key, value in _read(source, file, dict[str, Any], absent).items():
        if key not in known and value and value != usual.get(key):
            raise ModelError(
                f"{file} of {source.name} sets {key!r:.80} to {value!r:.120}, which is not supported. "
                "Use another model."
            )
    return _read(source, file, kind, absent)


def _kind(module: _Module) -> str:
    return module.type.rpartition(".")[2] if module.type.startswith("sentence_transformers.") else module.type


def _file(source: Source, module: _Module, name: str) -> str:
    path = PurePosixPath(module.path, name)
    if path.is_absolute() or ".." in path.parts or set(module.path) & set("\\:\0"):
        raise ModelError(f"{MODULES} of {source.name} names a folder outside the model. Get a fresh copy.")
    return str(path)


def _pooling(source: Source, module: _Module) -> tuple[tuple[str, ...], bool]:
    file = _file(source, module, "config.json")
    stated, values = _read(source, file, _PoolingSettings, None), _read(source, file, dict[str, Any])
    modes = stated.pooling_mode or [mode for key, mode in _OLD_MODES.items() if values.get(f"pooling_mode_{key}")]
    return (modes,) if isinstance(modes, str) else tuple(modes) or ("mean",), stated.include_prompt


def _dense(source: Source, module: _Module) -> DenseModule:
    stated = _read_all(source, _file(source, module, "config.json"), _DenseSettings, _ON_THE_VECTOR, None)
    function, file = stated.activation_function, _file(source, module, WEIGHTS)
    if not function.startswith("torch.") or (activation := function.split(".")[-1]) not in ("Identity", "Tanh", "ReLU"):
        raise ModelError(
            f"A Dense module of {source.name} uses {function!r:.80}, which is not supported. "
            "Use a model with Identity, Tanh or ReLU."
        )
    if not source.has(file):
        raise ModelError(f"{source.name} has no {file}. Pickled weights are never loaded: save it as safetensors.")
    tensors = {name: replace(t, name=f"{module.path}/{name}") for name, t in read_tensors(source.fetch(file)).items()}
    shapes: dict[str, tuple[int, ...]] = {"linear.weight": (stated.out_features, stated.in_features)}
    shapes |= {"linear.bias": (stated.out_features,)} if stated.bias else {}
    if {name: t.kind in FLOAT_BYTES and t.shape for name, t in tensors.items()} != shapes:
        raise ModelError(
            f"{file} of {source.name} does not hold the weights that its config implies. Get a fresh copy."
        )
    return DenseModule(tensors["linear.weight"], tensors.get("linear.bias"), activation)


def _layer(source: Source, module: _Module) -> DenseModule | Literal["normalise"]:
    if _kind(module) == "Dense":
        return _dense(source, module)
    _read_all(source, _file(source, module, "config.json"), msgspec.Struct, _ON_THE_VECTOR)
    return "normalise"


def read_modules(source: Source) -> SentenceModules:
    """Read the folder's modules. Without any, the states are averaged, as sentence-transformers does for an encoder."""
    tokenizer = _read(source, "tokenizer_config.json", _TokenizerSettings)
    most = None if tokenizer.model_max_length is None else int(tokenizer.model_max_length)
    if not source.has(MODULES):
        return SentenceModules(most_tokens=most, cut_left=tokenizer.truncation_side == "left")
    modules = [module for module in _read(source, MODULES, list[_Module]) if _kind(module) != "Dropout"]
    kinds = [_kind(module) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"}:
        raise ModelError(
            f"{source.name} is made of the modules {kinds!r:.200}, which is not supported. "
            "Use a model with a Transformer and a Pooling, and then any of Dense and Normalize."
        )
    if modules[0].path not in ("", "."):
        raise ModelError(
            f"{source.name} keeps its transformer in {modules[0].path!r:.80}, which is not supported. "
            "Load it in sentence-transformers and save it again."
        )
    file = next(filter(source.has, _SETTINGS), _SETTINGS[0])
    transformer = _read_all(source, file, _TransformerSettings, _PLAIN_TRANSFORMER)
    model = _read(source, "config_sentence_transformers.json", _ModelSettings)
    if model.default_prompt_name not in (None, *model.prompts):
        raise ModelError(f"The default_prompt_name of {source.name} is not among its prompts. Mend its config.")
    return SentenceModules(
        *_pooling(source, modules[1]),
        layers=tuple(_layer(source, module) for module in modules[2:]),
        most_tokens=transformer.max_seq_length or most,
        cut_left=tokenizer.truncation_side == "left",
        lower_case=bool(transformer.do_lower_case),
        prompts={name: text or "" for name, text in model.prompts.items()},
        default_prompt=model.default_prompt_name,
        similarity=model.similarity_fn_name or "cosine",
        most_dimensions=model.truncate_dim,
    )


def tokenizer_for(source: Source, tokenizer: Tokenizer, modules: SentenceModules) -> Tokenizer:
    """Return the tokenizer with the rules for case and accents that the other files state, which overrule its own."""
    stated = _read(source, "tokenizer_config.json", dict[str, Any])
    own = normalizer = msgspec.json.decode(tokenizer.source, type=_Normalizing).normalizer
    if own and own.get("type") == "BertNormalizer":
        normalizer = own | TokenizerConfig(source.name, stated, {}).bert_rules
    if modules.lower_case:
        normalizer = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, *filter(None, [normalizer])]}
    if normalizer == own:
        return tokenizer
    return Tokenizer(json.dumps(json.loads(tokenizer.source) | {"normalizer": normalizer}))
