"""Keeping keys out of records, logs and errors, even where an endpoint echoes them whole or in part."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote

from tokenglass.base.json_values import map_leaves

MASK = "[key]"
STRETCH = 16  # this much of a key is hidden as the key is
SHORTEST = 8  # a shorter one is a placeholder such as "none", and hiding it in answers would mangle words


@dataclass(frozen=True)
class Keys:
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @cached_property
    def _stretches(self) -> frozenset[str]:
        long = [secret for secret in self.secrets if len(secret) >= SHORTEST]
        spellings = {text for secret in long for text in (secret, quote(secret, safe=""), secret.replace("/", "\\/"))}
        return frozenset(text[n : n + STRETCH] for text in spellings for n in range(max(1, len(text) - STRETCH + 1)))

    def adding(self, secrets: Iterable[str]) -> "Keys":
        return Keys((*self.secrets, *filter(None, secrets)))

    def _spans(self, text: str) -> list[tuple[int, int]]:
        found = []
        for stretch in self._stretches if len(text) >= SHORTEST else ():
            start = -1
            while (start := text.find(stretch, start + 1)) >= 0:
                found.append((start, start + len(stretch)))
        spans: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return spans

    def are_in(self, text: str) -> bool:
        return any(stretch in text for stretch in self._stretches)

    def hidden(self, text: str) -> str:
        pieces, done = [], 0
        for start, end in self._spans(text):
            pieces += [text[done:start], MASK]
            done = end
        return "".join(pieces) + text[done:]

    def hidden_in_error(self, text: str) -> str:
        """Hide short keys too."""
        text = self.hidden(text)
        for secret in self.secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
        return text

    def hidden_in_data(self, value: Any) -> Any:
        return map_leaves(value, str, self.hidden)

    def release(self, text: str) -> tuple[str, str]:
        """Split a text that is still arriving into what may be shown, and the end that could yet be a key."""
        cut = max(0, len(text) - STRETCH + 1) if self._stretches else len(text)
        cut = next((start for start, end in self._spans(text) if start < cut < end), cut)
        return self.hidden(text[:cut]), text[cut:]
