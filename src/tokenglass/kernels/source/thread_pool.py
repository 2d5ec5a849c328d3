"""How threads share a program.

A program is a list of stages, and a stage a set of independent jobs. Any thread takes any job, and whoever
finishes a stage opens the next. No thread has to arrive anywhere, so one that the system has put aside holds
the others up for the job in its hands at most.
"""

from tokenglass.kernels import layout
from tokenglass.kernels.source.language import (
    IEEE_MODE,
    Ints,
    atomic_add,
    atomic_read,
    atomic_replace,
    atomic_write,
    call_at,
    call_job,
    export,
    inner,
    ints,
    pause,
    swap_float_mode,
)

SPINS_BEFORE_YIELD = 2048  # tens of microseconds: about one job of a single token
SPINS_BEFORE_SLEEP = 131072  # a few milliseconds: more than the gap between two tokens


@inner
def open_stage(pool: Ints) -> None:
    program, jobs = ints(pool[layout.PROGRAM]), 0
    at = pool[layout.NEXT_STAGE]
    pool[layout.STAGE] = at
    while at < pool[layout.LENGTH] and (jobs == 0 or program[at * layout.OPERATION + layout.BESIDE]):
        jobs += program[at * layout.OPERATION + layout.JOBS]
        at += 1
    pool[layout.NEXT_STAGE], pool[layout.STAGE_BASE] = at, pool[layout.READY]
    if jobs:
        atomic_write(pool + layout.READY, pool[layout.READY] + jobs)
    else:
        atomic_write(pool + layout.RUNNING, 0)


@inner
def take_job(pool: Ints, scratch: int) -> bool:
    """Run one job, if any is ready. The program is read only while a job is held, so it cannot be freed."""
    number = atomic_read(pool + layout.CLAIMED)
    ready = atomic_read(pool + layout.READY)
    if number >= ready:
        return False
    if atomic_replace(pool + layout.CLAIMED, number, number + 1):
        operation, job = (
            ints(pool[layout.PROGRAM]) + pool[layout.STAGE] * layout.OPERATION,
            number - pool[layout.STAGE_BASE],
        )
        while job >= operation[layout.JOBS]:
            job -= operation[layout.JOBS]
            operation = operation + layout.OPERATION
        call_job(operation[layout.FUNCTION], job, scratch, operation + layout.ARGUMENTS)
        if atomic_add(pool + layout.FINISHED, 1) + 1 == ready:
            open_stage(pool)
    return True


@export("work")
def work(pool: Ints, scratch: int, leader: int) -> int:
    """Take jobs. The leader starts the program and returns at its end; the others return once idle a while."""
    mode = swap_float_mode(IEEE_MODE)
    if leader:
        open_stage(pool)
    spins = 0
    while atomic_read(pool + layout.RUNNING) or (not leader and spins < SPINS_BEFORE_SLEEP):
        spins = 0 if take_job(pool, scratch) else spins + 1
        if spins >= SPINS_BEFORE_YIELD and spins % 128 == 0:
            call_at(pool[layout.YIELD])
        elif spins:
            pause(0)
    swap_float_mode(mode)
    return 0


@export("reset_float_mode")
def reset_float_mode() -> int:
    return int(swap_float_mode(IEEE_MODE))


@export("set_float_mode")
def set_float_mode(mode: int) -> int:
    return int(swap_float_mode(mode))
