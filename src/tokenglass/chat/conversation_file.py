"""Keeping a conversation's file in step with the conversation."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.chat.saved import (
    SavedConversation,
    conversations_folder,
    delete_conversation,
    fresh_name,
    require_free,
    stamp_of,
    write_conversation,
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _not_saved(error: OSError) -> str:
    folder = conversations_folder()
    return f"The conversation was not saved: {error.strerror}. Check the space and permissions of {folder}."


@dataclass
class ConversationFile:
    """A conversation with an empty name lives in memory alone."""

    saved: SavedConversation
    stamp: tuple[int, int] | None = None  # of the file, when it was last read or written here

    def update(self, **changes: Any) -> None:
        """The file is made with the first turn. An answer is never lost because the file cannot be written."""
        self.saved = replace(self.saved, **changes, updated=now())
        if not (name := self.saved.name) or not (self.saved.turns or self.stamp):
            return
        if stamp_of(name) != self.stamp:
            self.saved = replace(self.saved, name=fresh_name())
            announce(f"{name} was changed or deleted by another program, so this one goes on as {self.saved.name}.")
        try:
            write_conversation(self.saved)
        except OSError as error:
            announce(_not_saved(error))
        self.stamp = stamp_of(self.saved.name)

    def rename(self, name: str) -> None:
        if (old := self.saved.name) and old == name:
            return
        require_free(name)
        try:
            write_conversation(renamed := replace(self.saved, name=name))
        except OSError as error:
            raise InputError(_not_saved(error)) from None
        if old and self.stamp is not None and self.stamp == stamp_of(old):
            delete_conversation(old)
        self.saved, self.stamp = renamed, stamp_of(name)
