import openai
import pytest
import tokenizers


def test_the_model_is_listed(site):
    (card,) = site.client.models.list().data
    assert (card.id, card.object, card.max_model_len) == ("tiny", "model", 400)
    assert site.client.models.retrieve("tiny") == card
    with pytest.raises(openai.NotFoundError, match="has tiny"):
        site.client.models.retrieve("an/other")


def test_tokenize_agrees_with_the_tokenizers_library_and_detokenize_undoes_it(site, llama_folder):
    text = "<|im_start|>the café"
    _, answer = site.post("/tokenize", {"prompt": text})
    assert answer["tokens"] == tokenizers.Tokenizer.from_file(str(llama_folder / "tokenizer.json")).encode(text).ids
    assert answer["pieces"] == ["<|im_start|>", "the", " ", "c", "a", "f", [0xC3], [0xA9]]
    assert (answer["count"], answer["max_model_len"]) == (8, 400)
    assert site.post("/detokenize", {"tokens": answer["tokens"]}) == (200, {"prompt": text})
    assert site.post("/detokenize", {"tokens": [-1]})[0] == 400


def test_render_gives_the_prompt_that_a_chat_gets_and_makes_no_run(site):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a river"}]
    run = site.store.get(site.chat(messages, max_tokens=0).id)
    _, answer = site.post("/render", {"messages": messages})
    assert (answer["prompt"], tuple(answer["tokens"])) == (run.prompt.text, run.prompt.ids)
    spoken = {p["source"]: answer["prompt"][slice(*p["characters"])] for p in answer["parts"]}
    assert (spoken["system"], spoken["user"]) == ("Be brief.", "Name a river")
    assert site.store.get("last").id == run.id
    unopened = site.post("/render", {"messages": messages, "add_generation_prompt": False})[1]
    assert unopened["prompt"].endswith("river<|im_end|>\n")
