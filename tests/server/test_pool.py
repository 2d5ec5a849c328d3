"""The pool's rules, with objects in place of models."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokenglass as tg
from tokenglass.api.pool import Lease, ModelPool, Slot


class Weights:
    pass


def pool_of(budget, **sizes):
    pool = ModelPool(budget)
    return pool, *(pool.add(Slot(name, size, Weights)) for name, size in sizes.items())


def use(pool, *slots):
    with Lease(pool) as lease:
        for slot in slots:
            lease.use(slot)


def in_memory(pool):
    return "".join(slot.name for slot in pool.slots if slot.model)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_the_least_recently_used_goes():
    pool, a, b, c = pool_of(2, a=1, b=1, c=1)
    for slot in (a, b, a, c):
        use(pool, slot)
    assert in_memory(pool) == "ac"


def test_a_model_in_use_stays_and_later_jobs_for_it_queue_behind_the_load():
    (pool, a, b), order = pool_of(1, a=1, b=1), []

    def job(slot):
        with Lease(pool) as lease:
            lease.use(slot)
            order.append(slot.name)

    with ThreadPoolExecutor(2) as threads, Lease(pool) as holder:
        holder.use(a)
        for waiting, slot in enumerate((b, a), 1):
            threads.submit(job, slot)
            until(lambda waiting=waiting: len(pool._waiting) == waiting)
        assert (in_memory(pool), order) == ("a", [])
    assert order == ["b", "a"]


def test_a_job_that_needs_two_models_that_cannot_both_fit_is_told_so():
    pool, a, b = pool_of(1, a=1, b=1)
    with pytest.raises(tg.InputError, match="b does not fit in the memory limit beside a"):
        use(pool, a, b)
    use(pool, b)
    assert in_memory(pool) == "b"


def test_a_failed_load_and_an_abandoned_wait_leave_the_pool_usable():
    pool, a, b = pool_of(1, a=1, b=1)
    broken = pool.add(Slot("broken", 1, lambda: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        use(pool, broken)
    with Lease(pool) as holder, Lease(pool, check=lambda: [][0]) as leaving:
        holder.use(a)
        with pytest.raises(IndexError):
            leaving.use(b)
        use(pool, a)
    use(pool, b)
    assert in_memory(pool) == "b"


def test_random_jobs_all_end_and_never_pass_the_budget_or_lose_their_model():
    (pool, *slots), start = pool_of(5, a=1, b=2, c=3, d=4), threading.Barrier(6)

    def jobs(seed):
        rng = random.Random(seed)
        start.wait()
        for _ in range(25):
            with Lease(pool) as lease:
                model = id(lease.use(slot := rng.choice(slots)))
                time.sleep(rng.random() / 2000)
                with pool._changed:
                    assert id(slot.model) == model and sum(one.size for one in slots if one.model) <= 5

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(jobs, range(6), timeout=60))
    assert [slot.users for slot in slots] == [0] * 4
