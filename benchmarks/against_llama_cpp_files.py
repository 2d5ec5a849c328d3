"""Check the vocabularies and chat templates in llama.cpp's source, which are not part of this project.

    python benchmarks/against_llama_cpp_files.py PATH/TO/llama.cpp

A vocabulary has to give the ids that are stored beside it. A template has to render as in transformers, with tools,
and a call that it writes has to pass the mask and read back whole.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import tokenglass as tg
from tokenglass.api.names import load_language
from tokenglass.prompt.replies import reply_of
from tokenglass.text.tool_formats import reasoning_of, syntax_of

VOCABULARIES = "gemma-4", "qwen35", "qwen2", "llama-bpe", "llama-spm", "phi-3", "gpt-2", "starcoder", "refact"
TEMPLATES = (
    *("Qwen3.5-4B", "Qwen3-Coder", "google-gemma-4-31B-it", "openai-gpt-oss-120b", "ibm-granite-granite-4.0"),
    *("LFM2-8B-A1B", "LFM2.5-Instruct", "LFM2.5-8B-A1B", "LFM3", "mistralai-Ministral-3-14B-Reasoning-2512"),
)
ARGUMENTS = {"port": "Oban's 2nd\npier", "code": "12", "days": 3, "low": True, "at": {"east": -5.5}, "units": ["m"]}
TYPES = {str: "string", int: "integer", bool: "boolean", dict: "object", list: "array"}
PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": TYPES[type(value)], "description": key} for key, value in ARGUMENTS.items()},
    "required": [*ARGUMENTS],
}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "The tide.", "parameters": PARAMETERS}}]
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "tide", "arguments": ARGUMENTS}}
CHAT: list[dict[str, Any]] = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Tide?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "abcdefghi", "content": "4.2 metres"},
    {"role": "assistant", "content": "High."},
    {"role": "user", "content": "And later?"},
]


def wrong_ids(path: Path) -> int:
    tokenizer = load_language(str(path)).tokenizer
    texts = Path(f"{path}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = Path(f"{path}.out").read_text().splitlines()
    return sum(
        tokenizer.encode(text).ids != [*map(int, line.split())] for text, line in zip(texts, lines, strict=False)
    )


def model_for(template: Path, folder: Path) -> tg.Model:
    """Make a model that has this template, and the markers of its syntaxes as control tokens."""
    syntax, reasoning = syntax_of(source := template.read_text()), reasoning_of(source)
    assert syntax
    markers = {syntax.opener, *syntax.markers, *syntax.ends, *reasoning.markers}
    control = sorted(marker for marker in markers if marker[0] in "<[")
    table = {"format": 1, "vocabulary": ["<end>", *control], "control": control, "end": "<end>", "context": 20_000}
    (path := folder / "table.json").write_text(json.dumps(table | {"rules": [{"next": {"<end>": 1}}]}))
    return tg.load(path, template=template)


def faults(model: tg.Model) -> Iterator[str]:
    render = import_module("transformers.utils.chat_template_utils").render_jinja_template
    template, syntax = model.language.template, syntax_of(model.language.template)
    assert syntax
    writes_calls = "tool_calls" in (template or "")  # the older ones of LFM2 leave that to the application
    for messages in (CHAT[:2], *((CHAT[:4], CHAT) if writes_calls else ())):
        for think in (None, True, False):
            variables = dict(model.language.special_tokens) | ({} if think is None else {"enable_thinking": think})
            theirs = render([messages], TOOLS, chat_template=template, add_generation_prompt=True, **variables)[0][0]
            if model.prepare(model.request(messages, tools=TOOLS, think=think), {}, quiet=True).prompt.text != theirs:
                yield f"{len(messages)} messages render otherwise"
    asking = model.prepare(model.request(CHAT[:2], tools=TOOLS, tool_choice="required", think=False), {}, quiet=True)
    whole = model.prepare(model.request(CHAT[:4], tools=TOOLS), {}, quiet=True).prompt
    after = whole.text[whole.text.index("Tide?") : whole.text.index("4.2 metres")]
    start = after.index(syntax.opener)
    ends = [
        after.find(end, start) for end in (*syntax.ends, "<|im_end|>", "<|end_of_text|>", "<end>", "[TOOL_RESULTS]")
    ]
    call = after[start : min(end for end in ends if end > 0)]
    ids, mask, reader = model.tokenizer.encode(call).ids, asking.mask(), asking.reader()
    assert mask
    if ids[0] not in whole.ids:
        yield "the call's opener is not its token in the prompt"
    for n, token in enumerate([*ids, *asking.settings.end_ids[:1]]):
        if (allowed := mask.allowed()) is None or not allowed[token]:
            yield f"the mask stops the call after {model.tokenizer.decode(ids[:n])!r}"
            break
        mask.advance(token)
    reply = reply_of([*(delta for character in call for delta in reader.push(character)), *reader.finish()])
    if not reply or reply.content or [json.loads(one.arguments) for one in reply.tool_calls] != [ARGUMENTS]:
        yield f"the call reads back as {reply}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama_cpp", type=Path)
    models, passed = parser.parse_args().llama_cpp / "models", True
    for name in VOCABULARIES:
        print(f"{name}: {(wrong := wrong_ids(models / f'ggml-vocab-{name}.gguf'))} texts with other ids")
        passed &= not wrong
    with tempfile.TemporaryDirectory() as folder:
        for name in TEMPLATES:
            found = list(dict.fromkeys(faults(model_for(models / "templates" / f"{name}.jinja", Path(folder)))))
            print(f"{name}: {'; '.join(found) or 'renders as in transformers, and its call round-trips'}")
            passed &= not found
    sys.exit(not passed)


if __name__ == "__main__":
    main()
