"""Each family against transformers, on a prompt longer than its sliding window, as a folder and as GGUF."""

import math
import tarfile

import converted
import families
import numpy as np
import pytest
import reference
import tiny
import torch
import transformers

import tokenglass as tg
from tokenglass.models.families import identify

IDS = [n * 101 % tiny.TOKENS for n in range(48)]


@pytest.mark.parametrize("kind", families.FAMILIES)
def test_as_transformers_saves_it(tmp_path, kind):
    folder = families.family(kind, tmp_path)
    assert reference.worst_difference(tg.load(folder), reference.load(folder), IDS) < 1e-3


@pytest.mark.parametrize("kind", families.FAMILIES)
def test_an_older_config_that_leaves_things_to_defaults(tmp_path, kind):
    folder = families.family(kind, tmp_path)
    expected = tg.load(folder).logits(IDS)
    tiny.write_json(folder / "config.json", families.SHAPE | families.FAMILIES[kind] | {"model_type": kind})
    assert tg.load(folder).logits(IDS).tobytes() == expected.tobytes()


@pytest.mark.parametrize("kind", families.FAMILIES)
def test_absent_keys_mean_what_they_do_in_transformers(kind):
    dense = families.GRANITE4 | {"num_hidden_layers": 4} if kind == "granitemoehybrid" else {}
    full = transformers.AutoConfig.for_model(kind, **dense).to_dict()
    stated = (
        "model_type",
        "vocab_size",
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
    )
    assert identify({key: full[key] for key in (*stated, *dense) if key in full})[1] == identify(full)[1]


def test_rotary_factors_are_fixed_at_load_and_recorded(tmp_path):
    folder, long_ids = families.family("phi3", tmp_path), (IDS * 3)[:130]
    short, long = tg.load(folder), tg.load(folder, context=200)
    assert (short.context, short.numerics.rotary, long.numerics.rotary) == (120, "short", "long")
    assert reference.worst_difference(long, reference.load(folder), long_ids) < 1e-3
    assert long.logits(long_ids)[:48].tobytes() == tg.load(folder, rotary="long").logits(IDS).tobytes()
    assert long.logits(IDS).tobytes() != short.logits(IDS).tobytes()


@pytest.mark.parametrize("kind", families.WRAPPERS)
def test_the_text_half_of_a_model_that_reads_images(tmp_path, kind):
    model = tg.load(families.save(theirs := families.build(kind, wrapped=True), tmp_path))
    assert reference.worst_difference(model, theirs, IDS) < 1e-3
    assert "runs on text alone" in model.complete("a", max_tokens=0).notices[0]


@pytest.mark.parametrize("more", [{}, {"attention_factor": 1.4, "beta_slow": 0.2}, {"factor": 30.0}])
def test_yarn_on_another_family(tmp_path, more):
    folder = families.family("qwen3", tmp_path, rope_scaling=families.YARN | more)
    assert reference.worst_difference(model := tg.load(folder), reference.load(folder), IDS) < 1e-3
    assert model.context == (600 if "factor" in more else 400)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with tarfile.open(converted.SAMPLE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("converted"), filter="data")
    return folder


@pytest.mark.parametrize("name", converted.CASES)
def test_as_llama_cpps_converter_wrote_it(sample, name):
    assert reference.worst_difference(tg.load(sample / f"{name}.gguf"), converted.build(name), IDS) < 1e-3


@pytest.mark.parametrize(
    ("kind", "changes", "name"),
    [
        ("gemma3_text", {"final_logit_softcapping": 30}, "final_logit_softcapping"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("granitemoehybrid", {"layer_types": ["attention", "mamba"] * 2}, "mamba"),
        ("granitemoehybrid", {"num_local_experts": 4}, "num_local_experts"),
        ("ministral3", {"quantization_config": {"quant_method": "fp8"}}, "fp8"),
        ("qwen3_moe", {"quantization_config": {"quant_method": "mxfp4"}}, "mxfp4"),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 4}}, "dynamic"),
        ("qwen2", {"layer_types": ["linear_attention"] * 4}, "linear_attention"),
        ("phi3", {"partial_rotary_factor": 0.5}, "short_factor"),
        ("granite", {"model_type": "granitemoe"}, "granitemoe"),
    ],
)
def test_other_mathematics_is_refused_by_name(kind, changes, name):
    with pytest.raises(tg.ModelError, match=name):
        identify(families.SHAPE | families.FAMILIES[kind] | {"model_type": kind} | changes)


def llama3_divisors(folder):
    scaled = reference.load(folder).model.rotary_emb.inv_freq
    return {"rope_freqs.weight": (1e4 ** -(torch.arange(4) / 4) / scaled).numpy()}


def phi3_factors(_):
    return {f"rope_factors_{n}.weight": np.float32(families.LONGROPE[f"{n}_factor"]) for n in ("short", "long")}


GRANITE = {"attention.scale": 0.2, "embedding_scale": 3.0, "residual_scale": 0.4, "logit_scale": 1.7}
PHI3 = {"rope.dimension_count": 6, "rope.scaling.original_context_length": 120, "attention.sliding_window": 9}
PHI3["rope.scaling.attn_factor"] = math.sqrt(1 + math.log(400 / 120) / math.log(120))
GEMMA3 = {"attention.sliding_window": 9, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
NO_WINDOW = {"use_sliding_window": False}


@pytest.mark.parametrize(
    ("kind", "changes", "keys", "extra"),
    [
        ("llama", {"attention_bias": True}, {}, llama3_divisors),
        ("qwen2", NO_WINDOW, {}, None),
        ("qwen3", NO_WINDOW, {}, None),
        ("smollm3", NO_WINDOW, {}, None),
        ("smollm3", NO_WINDOW | {"no_rope_layer_interval": 2}, {"attention.rope_pattern": [True, False] * 2}, None),
        ("granite", {}, GRANITE, None),
        ("phi3", {}, PHI3, phi3_factors),
        (
            "gemma3_text",
            {"num_hidden_layers": 7, "sliding_window_pattern": 6, "query_pre_attn_scalar": 12},
            GEMMA3,
            None,
        ),
    ],
)
def test_as_gguf(tmp_path, kind, changes, keys, extra):
    folder = families.family(kind, tmp_path, **changes)
    model = tg.load(families.as_gguf(folder, kind.removesuffix("_text"), keys, extra and extra(folder)))
    assert reference.worst_difference(model, reference.load(folder), IDS) < 1e-3
    question = "In the 2nd <|im_end|> café"
    assert model.chat(question, max_tokens=0).prompt == tg.load(folder).chat(question, max_tokens=0).prompt


@pytest.mark.parametrize(("context", "scaling"), [(32768, None), (131072, {"rope_type": "linear", "factor": 8.0})])
def test_gemma_3_as_ollama_converts_it(tmp_path, context, scaling):
    """It has keys of its own, the tensors for images, and a cap that is not to be applied; it may lack its scaling."""
    changes = {"num_hidden_layers": 7, "sliding_window_pattern": 6, "query_pre_attn_scalar": 12}
    folder = families.family("gemma3_text", tmp_path, max_position_embeddings=context, rope_scaling=scaling, **changes)
    keys = {"attention.sliding_window": 9, "rope.global.freq_base": 1e6, "rope.local.freq_base": 1e4}
    keys |= {"final_logit_softcapping": 30.0, "vision.block_count": 27, "mm.tokens_per_image": 256}
    media = dict.fromkeys(("v.blk.0.attn_k.weight", "mm.mm_soft_emb_norm.weight"), np.ones(8, np.float32))
    model = tg.load(families.as_gguf(folder, "gemma3", keys | {"rope.freq_base": None}, media), context=100)
    assert reference.worst_difference(model, reference.load(folder), IDS) < 1e-3
    assert "runs on text alone" in model.complete("a", max_tokens=0).notices[0]
