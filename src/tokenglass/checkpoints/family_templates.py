"""Chat templates for a GGUF file that has none, as Ollama's older ones do. Its control tokens tell its family."""

import json
from dataclasses import dataclass

from tokenglass.text.tokenizer import Tokenizer

NO_TEMPLATE = "This file has no chat template"


@dataclass(frozen=True)
class TurnMarks:
    """A message is its role between `before` and `after`, its content, and `end`."""

    before: str
    after: str
    end: str
    assistant: str = "assistant"  # what that role is called
    has_system: bool = True
    trims: bool = False

    @property
    def template(self) -> str:
        before, after, end, assistant = map(json.dumps, (self.before, self.after, self.end, self.assistant))
        roles = ["user", "assistant", *(["system"] if self.has_system else [])]  # another is folded, with a notice
        return (
            f"{{% for m in messages if m.role in {roles} %}}"
            f"{{{{ {before} ~ ({assistant} if m.role == 'assistant' else m.role) ~ {after} }}}}"
            f"{{{{ m.content{' | trim' if self.trims else ''} }}}}{{{{ {end} }}}}{{% endfor %}}"
            f"{{% if add_generation_prompt %}}{{{{ {before} ~ {assistant} ~ {after} }}}}{{% endif %}}"
        )


_LLAMA3 = TurnMarks("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", trims=True)
_GEMMA = TurnMarks("<start_of_turn>", "\n", "<end_of_turn>\n", "model", has_system=False, trims=True)
_MISTRAL = (
    "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }}[/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content | trim }}{{ eos_token }}{% endif %}{% endfor %}"
)
# By a token that tells the family: its name and its template.
FAMILIES = {
    "<|turn>": ("Gemma 4", TurnMarks("<|turn>", "\n", "<turn|>\n", "model", trims=True).template),
    "<start_of_turn>": ("Gemma", _GEMMA.template),
    "<|eot_id|>": ("Llama 3", _LLAMA3.template),
    "<|start_of_role|>": ("Granite", TurnMarks("<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>\n").template),
    "<|im_start|>": ("ChatML", TurnMarks("<|im_start|>", "\n", "<|im_end|>\n").template),
    "<|assistant|>": ("Phi-3", TurnMarks("<|", "|>\n", "<|end|>\n").template),
    "[/INST]": ("Mistral", _MISTRAL),
}


def family_template(tokenizer: Tokenizer) -> tuple[str | None, tuple[str, ...]]:
    """Return the template of the family that a vocabulary belongs to, if one is known, and a notice."""
    added = {*tokenizer.controls, *tokenizer.ordinary_added}
    for name, template in (family for token, family in FAMILIES.items() if token in added):
        remedy = "Give its own with --template FILE, or use --raw if it is a base model."
        return template, (f"{NO_TEMPLATE}, so a plain one for {name} is used. {remedy}",)
    return None, ()
