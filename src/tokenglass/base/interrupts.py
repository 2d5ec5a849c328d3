"""Deferring Ctrl-C to the end of a pass, so that it finds the engine and the record whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def interrupts_deferred(*, once: bool = False) -> Iterator[None]:
    """Raise a Ctrl-C at the end of the block. With `once`, for a block that may wait long, a second is not deferred."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    caught: list[FrameType | None] = []

    def defer(number: int, frame: FrameType | None) -> None:
        if once and caught:
            caught.clear()
            handler(number, frame)
        else:
            caught.append(frame)

    signal.signal(signal.SIGINT, defer)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(signal.SIGINT, caught[0])
