"""Fields that are not applied. One that would change the answer is refused; any other is noted."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from tokenglass.server.errors import ApiError
from tokenglass.server.remarks import LONGEST_NAME
from tokenglass.text.visible import harmless

MOST_NAMED = 20

# Settings of OpenAI, vLLM and llama.cpp, each with the values at which it does nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("audio", "web_search_options", "moderation"), ()),
    **dict.fromkeys(("chat_template", "prompt_embeds", "prompt_logprobs", "truncate_prompt_tokens"), ()),
    **dict.fromkeys(("json_schema", "guided_json", "structured_outputs", "allowed_token_ids", "repeat_last_n"), ()),
    **dict.fromkeys(("grammar", "guided_grammar", "guided_regex", "suffix"), ("",)),
    **dict.fromkeys(("functions", "guided_choice", "bad_words", "documents", "lora", "samplers"), ([],)),
    **dict.fromkeys(("typical_p", "tfs_z", "repeat_penalty", "length_penalty", "num_beams"), (1,)),
    **dict.fromkeys(("mirostat", "top_a", "dry_multiplier", "xtc_probability", "dynatemp_range"), (0,)),
    **dict.fromkeys(("min_tokens", "no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff"), (0,)),
    **dict.fromkeys(("use_beam_search", "include_stop_str_in_output", "post_sampling_probs", "echo"), (False,)),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "n_predict": (-1,),
    "top_n_sigma": (-1, 0),
    "messages": (),
    "prompt": (),
    "tools": ([],),
    "overflow": ("error",),
}
_INSTEAD = {
    "functions": "tools",
    "function_call": "tool_choice",
    "repeat_penalty": "repetition_penalty",
    "repeat_last_n": "penalty_window",
    "n_predict": "max_tokens",
    "best_of": "n",
    "post_sampling_probs": "logprobs_mode",
    "truncate_prompt_tokens": "overflow, in a chat",
    **dict.fromkeys(("json_schema", "guided_json", "guided_choice", "structured_outputs"), "response_format"),
    **dict.fromkeys(("messages", "tools", "overflow"), "/v1/chat/completions"),
    **dict.fromkeys(("prompt", "echo"), "/v1/completions"),
    "prompt_logprobs": "echo with logprobs, on /v1/completions",
}


def unsupported(name: str, remedy: str) -> ApiError:
    return ApiError(400, f"{name} is not supported here. {remedy}.", "unsupported_parameter", name)


def refuse_settings(body: BaseModel, n: int, *, raw: bool) -> None:
    neutral = _NEUTRAL | {"best_of": (1, n), "add_special_tokens": (raw,)}
    for name, value in (body.model_extra or {}).items():
        if name in neutral and value not in neutral[name]:
            raise unsupported(name, f"Use {_INSTEAD[name]}" if name in _INSTEAD else "Leave it out")


def refuse_media(messages: Any) -> Any:
    """Refuse what is not text by name. The type check could only say that the content is wrong."""
    for n, message in enumerate(messages if isinstance(messages, list) else ()):
        if not isinstance(message, dict):
            continue
        for key, remedy in (("audio", "Send text"), ("function_call", "Use tool_calls")):
            if message.get(key) is not None:
                raise unsupported(f"messages[{n}].{key}", remedy)
        for k, part in enumerate(content if isinstance(content := message.get("content"), list) else ()):
            if isinstance(part, dict) and (kind := part.get("type", "text")) != "text":
                raise unsupported(f"messages[{n}].content[{k}]", f"Its type is {kind!r:.40}: send text")
    return messages


def unknown_fields(value: Any, within: str = "", *, in_lists: bool = True) -> Iterator[str]:
    """Name the fields that were sent and are not declared. The items of a list share one name."""
    if isinstance(value, list) and in_lists:
        for item in value:
            yield from unknown_fields(item, within)
    elif isinstance(value, BaseModel):
        yield from (within + name for name, extra in (value.model_extra or {}).items() if extra not in (None, []))
        for name in type(value).model_fields:
            yield from unknown_fields(getattr(value, name), f"{within}{name}.", in_lists=in_lists)


def ignored_fields(body: BaseModel, known: Iterable[str] = ()) -> tuple[str, ...]:
    """Name the fields without effect. Further keys of a chat's messages go to its template, so they are not."""
    names = list(dict.fromkeys([*known, *unknown_fields(body, in_lists=False)]))
    rest = [f"{len(names) - MOST_NAMED} more"] if len(names) > MOST_NAMED else []
    return (*(harmless(name[:LONGEST_NAME]) for name in names[:MOST_NAMED]), *rest)


def ignored_notices(names: Iterable[str]) -> list[str]:
    listed = ", ".join(names)
    return [f"These fields of the request have no effect here: {listed}."] if listed else []
