"""Ctrl-C at every point where Python can deliver it, and a fork in the middle of a pass."""

import itertools
import multiprocessing
import pickle
import signal
import sys
import threading

import pytest
import tiny

import tokenglass as tg
from tokenglass.cli.answering import follow

SETTINGS = {"max_tokens": 3, "seed": 1, "ignore_eos": True}


def interrupted(work, points):
    """Run `work` once for each point, with SIGINT there, until it ends first. Yields what it returned or raised."""
    for point in points:
        seen = itertools.count()

        def profile(frame, event, _, seen=seen, point=point):
            if event in ("call", "c_return") and next(seen) == point:  # where the interpreter looks for signals
                signal.raise_signal(signal.SIGINT)

        try:
            sys.setprofile(profile)
            outcome = work()
        except KeyboardInterrupt as error:
            outcome = error
        finally:
            sys.setprofile(None)
        if next(seen) <= point:
            return
        yield outcome


def finishes(work):
    """In another thread, so that a lock that was left held fails the test and does not hang it."""
    results = []
    thread = threading.Thread(target=lambda: results.append(work()), daemon=True)
    thread.start()
    thread.join(20)
    return results[0]


@pytest.fixture
def model(tmp_path):
    return tg.load(tiny.table(tmp_path / "m.json", [{"next": {"a": 0.5, "b": 0.5}}]))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Python drops one in a finalizer
def test_wherever_ctrl_c_lands_the_model_stays_usable_and_a_run_that_began_is_handed_over(model):
    expected, ended, handed_over = model.complete("a", **SETTINGS), [], 0
    model.on_run = ended.append
    for outcome in interrupted(lambda: model.complete("a", **SETTINGS), itertools.count()):
        assert (model.engine.tasks, signal.getsignal(signal.SIGINT)) == ([], signal.default_int_handler)
        run = outcome if isinstance(outcome, tg.Run) else getattr(outcome, "run", None)
        assert ended == ([run] if run else [])
        assert run is None or expected.text.startswith(run.text)
        handed_over += isinstance(outcome, tg.Interrupted)
        assert finishes(lambda: model.complete("a", **SETTINGS)).digest == expected.digest
        ended.clear()
    assert handed_over > 500


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_wherever_ctrl_c_lands_the_command_prints_what_it_records(model, capsys, monkeypatch):
    kept, texts = [], set()
    monkeypatch.setattr(tg.Store, "keep", lambda self, run: kept.append(run))
    prepared = model.prepare(model.request("a", raw=True), SETTINGS)
    for _ in interrupted(lambda: follow(model.start(prepared), record=True, as_json=False), itertools.count()):
        assert capsys.readouterr().out == "".join(f"{run.text}\n" for run in kept)
        texts.update(len(run.text) for run in kept)
        kept.clear()
    assert texts == {0, 1, 2, 3}


def test_a_second_ctrl_c_does_not_wait_for_the_store(model):
    def slow_store(run):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        raise AssertionError("it went on waiting")

    model.on_run = slow_store
    with pytest.raises(tg.Interrupted) as caught:
        model.complete("a", **SETTINGS)
    assert len(caught.value.run.steps) == 3


def _in_child(model, stream, answers):
    with pytest.raises(tg.RunFailed, match="forked"):
        _ = stream.run
    answers.send(model.complete("abc", **SETTINGS).digest)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_pass_generates(llama, llama_folder, monkeypatch):
    model, inside, leave = tg.load(llama_folder, threads=2), threading.Event(), threading.Event()
    run_pass = model.engine.network.pool.run

    def held(operations):
        if threading.current_thread().name == "generating":
            with model.engine.network.pool._lock:
                inside.set()
                leave.wait(60)
        run_pass(operations)

    monkeypatch.setattr(model.engine.network.pool, "run", held)
    stream, forking = model.complete("xyz", stream=True, **SETTINGS), multiprocessing.get_context("fork")
    threading.Thread(target=lambda: stream.run, name="generating").start()
    assert inside.wait(60)
    received, sent = forking.Pipe()
    (child := forking.Process(target=_in_child, args=(model, stream, sent), daemon=True)).start()
    leave.set()
    try:
        assert received.poll(20) and received.recv() == llama.complete("abc", **SETTINGS).digest
    finally:
        child.kill()
    assert stream.run.digest == llama.complete("xyz", **SETTINGS).digest


def test_every_public_exception_pickles(model):
    run = model.complete("a", **SETTINGS)
    kinds = [
        kind for name in tg.__all__ if isinstance(kind := getattr(tg, name), type) and issubclass(kind, BaseException)
    ]
    assert len(kinds) >= 6
    for kind in kinds:
        error = kind(run if kind in (tg.RunFailed, tg.Interrupted) else "cause")
        error.add_note("a note")
        again = pickle.loads(pickle.dumps(error))
        assert (type(again), str(again), vars(again)) == (kind, str(error), vars(error))
