"""Mending objects in a forked child, which has its parent's locks but none of the threads that held them."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
_repairs = WeakKeyDictionary[Any, Callable[[Any], None]]()


def after_fork(owner: T, repair: Callable[[T], None]) -> None:
    """Call `repair(owner)` in every child that is forked while the owner lives."""
    _repairs[owner] = repair


def _release(lock: threading.Lock) -> None:
    if lock.locked():
        lock.release()


def fork_safe_lock() -> threading.Lock:
    """Return a lock that a forked child finds free."""
    after_fork(lock := threading.Lock(), _release)
    return lock


def _repair_all() -> None:
    for owner, repair in list(_repairs.items()):
        repair(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_repair_all)
