"""Which `Run` objects came from elsewhere. It is no part of the record, so a run file cannot claim otherwise."""

from weakref import WeakValueDictionary

from tokenglass.runs.record import Run

_foreign: WeakValueDictionary[int, Run] = WeakValueDictionary()


def mark_foreign(run: Run) -> Run:
    _foreign[id(run)] = run
    return run


def is_foreign(run: Run) -> bool:
    return id(run) in _foreign
