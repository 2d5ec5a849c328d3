"""Keeping a conversation's file in step with the conversation."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.chat import saved as shelf
from tokenglass.chat.saved import Saved


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _not_saved(error: OSError) -> str:
    folder = shelf.conversations_folder()
    return f"The conversation was not saved: {error.strerror}. Check the space and permissions of {folder}."


@dataclass
class Logbook:
    """A conversation with an empty name lives in memory alone."""

    saved: Saved
    stamp: tuple[int, int] | None = None  # of the file, when it was last read or written here

    def update(self, **changes: Any) -> None:
        """The file is made with the first turn. An answer is never lost because the file cannot be written."""
        self.saved = replace(self.saved, **changes, updated=now())
        if not (name := self.saved.name) or not (self.saved.turns or self.stamp):
            return
        if shelf.stamp_of(name) != self.stamp:
            self.saved = replace(self.saved, name=shelf.fresh_name())
            announce(f"{name} was changed or deleted by another program, so this one goes on as {self.saved.name}.")
        try:
            shelf.write_conversation(self.saved)
        except OSError as error:
            announce(_not_saved(error))
        self.stamp = shelf.stamp_of(self.saved.name)

    def rename(self, name: str) -> None:
        if (old := self.saved.name) and old == name:
            return
        shelf.require_free(name)
        try:
            shelf.write_conversation(renamed := replace(self.saved, name=name))
        except OSError as error:
            raise InputError(_not_saved(error)) from None
        if old and self.stamp is not None and self.stamp == shelf.stamp_of(old):
            shelf.delete_conversation(old)
        self.saved, self.stamp = renamed, shelf.stamp_of(name)
