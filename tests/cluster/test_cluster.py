"""A real Ray cluster on this machine, shared by the tests of workers and of replicas."""

import ipaddress
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import openai
import psutil
import pytest

import tokenglass as tg
from tokenglass.cluster.connection import cluster
from tokenglass.cluster.replicas import deployed
from tokenglass.server.options import Options


@pytest.fixture(scope="module")
def processes():
    """Starts the cluster, and gives a function that lists its processes with their command lines."""
    others = set(psutil.Process().children(recursive=True))

    def listed():
        found = {}
        for process in set(psutil.Process().children(recursive=True)) - others:
            with suppress(psutil.Error):
                found[process] = " ".join(process.cmdline())
        return found

    with cluster(cpus=2):
        yield listed


def assert_all_on_loopback(processes):
    hosts = []
    for process, command in processes.items():
        assert "dashboard.py" not in command  # the process that asks the clouds' metadata services
        with suppress(psutil.Error):
            hosts += [end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end]
    assert hosts and not {host for host in hosts if not ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback}


def test_a_matrix_starts_workers_for_each_model_in_turn(processes, llama, tmp_path):
    names, cases = (
        [llama.identity.name, Path(__file__).parents[2] / "examples/quiz.json"],
        [{"x": "a", "contains": "e"}],
    )
    prompts = [tmp_path / name for name in "ab"]
    for prompt in prompts:
        prompt.write_text(prompt.name + "{{ x }}")
    spread, alone = (
        [
            next(result.results()).samples[0].digest
            for result in tg.evaluate_matrix(m, cases, prompts=prompts, max_tokens=4)
        ]
        for m in ([partial(tg.RayWorkers, name, workers=1) for name in names], names)
    )
    assert spread == alone and len(set(alone)) == 4


def test_with_a_worker_killed_midway_every_case_is_done_once_as_in_one_process(processes, llama_folder, llama, caplog):
    cases = [{"system": "abc"[n % 3] * 40, "prompt": str(n), "contains": "e"} for n in range(60)]
    options = {"n": 2, "max_tokens": 8, "batch": 2}

    def progress(done, total):
        if done == 21:
            workers = [process for process, command in processes().items() if "ray::EvalWorker" in command]
            assert len(workers) == 2
            assert_all_on_loopback(processes())
            min(workers, key=lambda process: process.pid).kill()

    with tg.RayWorkers(llama_folder, workers=2) as workers:
        spread = tg.evaluate(workers, cases, record=True, progress=progress, **options)
    assert caplog.text.count("A worker died") == 1 and spread.finished

    samples, alone = (
        [s for c in r.results() for s in c.samples] for r in (spread, tg.evaluate(llama, cases, **options))
    )
    assert [sample.digest for sample in samples] == [sample.digest for sample in alone]
    assert sorted(entry.id for entry in tg.Store().runs(limit=None)) == sorted(sample.run for sample in samples)


def test_two_replicas_give_one_digest_and_record_in_one_store(processes, llama_folder, llama):
    settings = {"temperature": 1, "seed": 5, "max_tokens": 12}
    asked = {"model": "any", "messages": [{"role": "user", "content": "Hello"}], **settings}
    with (
        deployed(Options(api_key="secret"), 0, 2, "local", {"model": llama_folder}) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="secret", max_retries=0) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        replies = list(pool.map(lambda _: client.chat.completions.with_raw_response.create(**asked), range(32)))
        chunks = list(client.chat.completions.create(**asked, stream=True))
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").chat.completions.create(**asked)
        assert_all_on_loopback(processes())
    assert len({reply.headers["x-replica"] for reply in replies}) == 2
    here, ids = llama.chat("Hello", **settings), [chunks[0].id, *(reply.parse().id for reply in replies)]
    assert {tg.Store().get(run).digest for run in ids} == {here.digest}
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == here.text
