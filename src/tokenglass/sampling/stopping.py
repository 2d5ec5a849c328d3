"""The stop rules, and the text that a run's tokens spell until one of them applies."""

from collections.abc import Sequence

from tokenglass.sampling.settings import Settings
from tokenglass.text.decoder import StreamDecoder
from tokenglass.text.tokenizer import Tokenizer


def is_text(token: int, settings: Settings) -> bool:
    """End ids and stop ids are recorded as steps, and are no part of the text."""
    return token not in settings.end_ids and token not in settings.stop_ids


class StopRules:
    """Follows one answer token by token. `pieces` join to its text."""

    def __init__(self, prompt: Sequence[int], settings: Settings, tokenizer: Tokenizer) -> None:
        self.pieces: list[str] = []
        self._settings, self._tokenizer, self._prompt_length, self._written = settings, tokenizer, len(prompt), 0
        self._decoder = StreamDecoder(settings.stop, drop_leading_space=tokenizer.drops_leading_space(prompt))

    @property
    def stop_string(self) -> str | None:
        return self._decoder.stopped_by

    def push(self, token: int) -> str | None:
        """Take the next token, and return the reason to stop, if there is one. The rules are in order of precedence."""
        s, self._written = self._settings, self._written + 1
        if is_text(token, s):
            self._write(self._decoder.push(self._tokenizer.piece(token)))
        if token in s.stop_ids or (token in s.end_ids and not s.ignore_eos):
            return "end_token"
        if self.stop_string is not None:
            return "stop_string"
        if self._written == s.max_tokens:
            return "max_tokens"
        if self._prompt_length + self._written > s.context:  # the last position's token is kept, but never fed back
            return "context_full"
        return None

    def finish(self) -> None:
        """Write the text that was held back."""
        self._write(self._decoder.finish())

    def _write(self, text: str) -> None:
        if text:
            self.pieces.append(text)
