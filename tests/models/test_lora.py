import families
import peft
import pytest
import reference
import tiny
import torch

import tokenglass as tg

IDS = [n * 101 % tiny.TOKENS for n in range(30)]


def adapt(base, folder, **options):
    model = peft.get_peft_model(reference.load(base), peft.LoraConfig(r=3, lora_alpha=5, **options))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_" in name:
                parameter.copy_(torch.tensor(tiny.numbers(name, *parameter.shape, scale=0.2)))
    model.save_pretrained(folder)
    return model.eval()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (tiny.llama, {"target_modules": "all-linear"}),
        (tiny.llama, {"target_modules": ["q_proj", "v_proj"], "use_rslora": True, "rank_pattern": {"v_proj": 7}}),
        (tiny.gpt2, {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
        (lambda folder: families.family("phi3", folder), {"target_modules": "all-linear"}),
    ],
)
def test_an_adapter_agrees_with_peft(tmp_path, make, options):
    base = make(tmp_path / "base")
    theirs = adapt(base, tmp_path / "adapter", **options)
    assert reference.worst_difference(tg.load(base, adapter=tmp_path / "adapter"), theirs, IDS) < 1e-3
    assert reference.worst_difference(tg.load(base), theirs, IDS) > 0.1


def test_an_adapter_on_the_gguf_of_its_base(tmp_path):
    base = families.family("llama", tmp_path / "base", rope_scaling=None)
    theirs = adapt(base, tmp_path / "adapter", target_modules="all-linear")
    model = tg.load(families.as_gguf(base, "llama"), adapter=tmp_path / "adapter")
    assert reference.worst_difference(model, theirs, IDS) < 1e-3


def test_an_adapter_is_part_of_the_identity(tmp_path, llama, llama_folder):
    adapt(llama_folder, tmp_path, target_modules=["q_proj"])
    adapted = tg.load(llama_folder, adapter=tmp_path).identity
    tiny.edit_json(tmp_path / "adapter_config.json", lora_alpha=6)
    assert len({adapted.adapter, tg.load(llama_folder, adapter=tmp_path).identity.adapter, llama.identity.adapter}) == 3
    assert (adapted.weights, adapted.adapter_name) == (llama.identity.weights, str(tmp_path))


def test_an_adapter_that_does_not_fit_is_refused(tmp_path, llama_folder):
    adapter = tmp_path / "adapter"
    adapt(llama_folder, adapter, target_modules=["q_proj"])
    for base, cause in [
        (tiny.llama(tmp_path / "a", num_hidden_layers=1), r"no place for its tensor .*layers\.1"),
        (tiny.llama(tmp_path / "b", head_dim=12), "has shape"),
    ]:
        with pytest.raises(tg.ModelError, match=cause):
            tg.load(base, adapter=adapter)
    with pytest.raises(tg.ModelError, match="It is an adapter"):
        tg.load(adapter)
    tiny.edit_json(adapter / "adapter_config.json", use_dora=True)
    with pytest.raises(tg.ModelError, match="use_dora"):
        tg.load(llama_folder, adapter=adapter)
