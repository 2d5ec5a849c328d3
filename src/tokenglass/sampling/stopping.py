"""The stop rules, in their order of precedence."""

from tokenglass.sampling.settings import Settings


def is_end(token: int, settings: Settings) -> bool:
    """`ignore_eos` switches off the model's end ids and leaves the user's stop ids on."""
    return token in settings.stop_ids or (token in settings.end_ids and not settings.ignore_eos)


def stop_reason(token: int, matched_stop: bool, written: int, prompt_length: int, settings: Settings) -> str | None:
    """A context of C positions predicts a token from its last one. That token is kept, but never fed back."""
    if is_end(token, settings):
        return "end_token"
    if matched_stop:
        return "stop_string"
    if written == settings.max_tokens:
        return "max_tokens"
    if prompt_length + written > settings.context:
        return "context_full"
    return None
