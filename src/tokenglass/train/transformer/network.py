"""The model under training, as transformers builds it, and its weights as a checkpoint stores them."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from tokenglass.base.errors import InputError, ModelError
from tokenglass.checkpoints.folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, WEIGHTS
from tokenglass.kernels.machine import available_memory
from tokenglass.models.families import identify
from tokenglass.models.weight_map import parameter_count
from tokenglass.train.output import write_json
from tokenglass.train.transformer.job import TrainingJob

# Keys with which an untrusted config could name code to run or a file to open.
NEVER_PASSED_ON = ("auto_map", "_name_or_path", "transformers_weights", "torch_dtype", "custom_pipelines")


def config_of(job: TrainingJob) -> dict[str, Any]:
    if job.base:
        kept = job.base.checkpoint.config.items()
        return {k: v for k, v in kept if k not in NEVER_PASSED_ON and "_implementation" not in k} | {"dtype": "float32"}
    config, encoder = job.config, job.encoder
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float32",
        "vocab_size": max(encoder.tokenizer.ids) + 1,
        "hidden_size": config.width,
        "intermediate_size": 3 * (config.width or 0),
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.heads,
        "max_position_embeddings": config.context,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "tie_word_embeddings": True,
        "bos_token_id": encoder.bos,
        "eos_token_id": encoder.eos,
    }


def _untagged(value: dict[str, Any]) -> Any:
    """transformers stores an infinity as {"__float__": "Infinity"}, and undoes that only when it reads a file."""
    return float(value["__float__"]) if value.keys() == {"__float__"} else value


def _require_memory(values: dict[str, Any], lora: bool) -> None:
    # Four bytes each for a weight, its gradient and AdamW's two averages; with LoRA, for it and a merged copy.
    needed = parameter_count(identify(values)[1]) * (8 if lora else 16)
    if needed > (available := available_memory()):
        raise InputError(
            f"Training this model needs over {needed / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB is "
            f"available. Use a smaller one{'' if lora else ', or --from with --lora'}."
        )


def _pretrained(job: TrainingJob, config: Any) -> Any:
    """Load the parent into transformers, from tensors that were checked here and never from a path."""
    assert job.base
    paths, names = {t.path for t in job.base.weight_map.tensors}, {t.name for t in job.base.weight_map.tensors}
    tensors = {name: tensor for path in sorted(paths) for name, tensor in load_file(path).items() if name in names}
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    model, loading = kind.from_pretrained(
        None,
        config=config,
        state_dict=tensors,
        dtype=torch.float32,
        output_loading_info=True,
    )
    if missing := sorted(loading["missing_keys"]):
        raise ModelError(f"transformers finds no {missing[0]} in {job.base.checkpoint.name}. Use another model.")
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # no longer a view of a file, which a save may replace
    return model


def build(job: TrainingJob) -> Any:
    values, config = config_of(job), job.config
    _require_memory(values, config.method == "lora")
    transformers.logging.disable_progress_bar()
    torch.manual_seed(config.seed)
    model_config = transformers.AutoConfig.for_model(**json.loads(json.dumps(values), object_hook=_untagged))
    if not job.base:
        return transformers.AutoModelForCausalLM.from_config(model_config, attn_implementation="sdpa")
    model = _pretrained(job, model_config)
    if config.method == "lora":
        import peft

        settings = {
            "r": config.rank,
            "lora_alpha": 2 * (config.rank or 0),
            "fan_in_fan_out": model_config.model_type == "gpt2",
        }
        peft.inject_adapter_in_model(peft.LoraConfig(target_modules="all-linear", **settings), model)
    return model


def trainable(model: Any) -> dict[str, Any]:
    """Return the trainable parameters, by the names that their files give them."""
    return {name.replace(".default.", "."): p for name, p in model.named_parameters() if p.requires_grad}


def save_tensors(tensors: dict[str, Any], path: Path, notes: dict[str, str]) -> None:
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, path, notes)
    except Exception as error:  # the library's own kind, for a full disk too
        raise OSError(None, str(error), str(path)) from None
    path.chmod(mode)  # the library's file is private to its owner


@torch.no_grad()  # type: ignore[untyped-decorator]
def write_weights(model: Any, job: TrainingJob, folder: Path) -> None:
    """Write the weights. With LoRA they are merged into a whole model, and `adapter` holds the change."""
    weights = {name.replace(".base_layer.", "."): p for name, p in model.named_parameters() if ".lora_" not in name}
    stored = model.state_dict()
    weights |= {name: buffer for name, buffer in model.named_buffers() if name in stored}  # Gemma 4's layer scales
    if job.config.method == "lora":
        adapted = {name: module for name, module in model.named_modules() if hasattr(module, "lora_A")}
        for name, module in adapted.items():
            weights[f"{name}.weight"] = weights[f"{name}.weight"] + module.get_delta_weight("default")
        settings, parent = model.peft_config["default"], job.provenance.parent
        assert parent
        (folder / "adapter").mkdir()
        halves = {f"base_model.model.{name}": half for name, half in trainable(model).items()}
        save_tensors(halves, folder / "adapter" / ADAPTER_WEIGHTS, {"format": "pt"})
        write_json(
            folder / "adapter" / ADAPTER_CONFIG,
            {"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": parent.name}
            | {name: getattr(settings, name) for name in ("r", "lora_alpha", "fan_in_fan_out")}
            | {"revision": parent.revision, "target_modules": sorted({name.rpartition(".")[2] for name in adapted})},
        )
    save_tensors(weights, folder / WEIGHTS, {"format": "pt"})
