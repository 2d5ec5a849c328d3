"""Tools, chat templates in the manner of each family, and models that write a given answer."""

import tiny

import tokenglass as tg


def tool(name, strict=None, **properties):
    parameters = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    function = {"name": name, "description": f"About {name}.", "parameters": parameters}
    return {"type": "function", "function": function | ({} if strict is None else {"strict": strict})}


TIDE = tool("tide_height", port={"type": "string"})


def template(opening="", calls=""):
    return (
        "{% if tools %}<|im_start|>system\nUse these. " + opening + "\n{% for t in tools %}{{ t | tojson }}\n"
        "{% endfor %}That is all.<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for c in m.tool_calls %}{% set f = c.function %}" + calls + "{% endfor %}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


NINE = "{% if c.id | length != 9 %}{{ raise_exception('An id has nine characters') }}{% endif %}"
TEMPLATES = {
    "fallback": tiny.CHATML,
    "hermes": template(calls="<tool_call>{{ f | tojson }}</tool_call>"),
    "llama": template(
        '{"parameters": dictionary}', '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'
    ),
    "mistral": template(calls=NINE + "[TOOL_CALLS][{{ f | tojson }}]"),
    "mistral named": template(calls="[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}"),
    "granite": template("Open with <|tool_call|>.").replace("{% for c in m.tool_calls %}", "{% for c in [] %}"),
}
CALLS = {
    "fallback": '<tool_call>[{"name": "tide_height", "arguments": {"port": "Oban"}}]</tool_call>',
    "hermes": '<tool_call>\n{"name": "tide_height", "arguments": {"port": "Oban"}}\n</tool_call>',
    "llama": '<|python_tag|>{"type": "function", "name": "tide_height", "parameters": {"port": "Oban"}}',
    "mistral": '[TOOL_CALLS] [{"name": "tide_height", "arguments": {"port": "Oban"}, "id": "a1B2c3D4e"}]',
    "mistral named": '[TOOL_CALLS]tide_height[CALL_ID]a1B2c3D4e[ARGS]{"port": "Oban"}',
    "granite": '<|tool_call|>[{"name": "tide_height", "arguments": {"port": "Oban"}}]',
}


def speaker(folder, *answers, template=tiny.CHATML, control=(), after="assistant\n"):
    """A table model. Each answer is a list of tokens; where answers part, the earliest is by far the likeliest."""
    following = {}
    for tokens in answers:
        for n, token in enumerate([*tokens, "<end>"]):
            following.setdefault(after + "".join(tokens[:n]), {}).setdefault(token)
    rules = [
        {"after": text, "next": {t: 0.001 if n else 1 for n, t in enumerate(tokens)}}
        for text, tokens in sorted(following.items(), key=lambda item: -len(item[0]))
    ]
    controls = ["<|im_start|>", "<|im_end|>", *control]
    return tg.load(tiny.table(folder / "speaker.json", rules, chat_template=template, control=controls))
