"""The command, as a process."""

import json
import os
import signal
import socket
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import tiny

from tokenglass.runs.store import Store


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot catch SIGTERM")
def test_sigterm_finishes_the_answers_under_way(tmp_path):
    model = tiny.table(tmp_path / "endless.json", [{"next": {"la": 0.5, "di": 0.5}}])
    command = [sys.executable, "-m", "tokenglass", "serve", "-m", str(model), "--port", "0", "--name", "singer"]
    environment = os.environ | {"TOKENGLASS_API_KEY": "sesame"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as server:
        try:
            opening = server.stderr.readline()
            assert opening.startswith("Serving singer at http://127.0.0.1:")
            connection = HTTPConnection(urlsplit(opening.split()[-1]).netloc, timeout=60)
            connection.request("GET", "/v1/models")
            assert json.load(connection.getresponse())["error"]["code"] == "invalid_api_key"
            body = json.dumps({"prompt": "A secret song", "max_tokens": 1500, "stream": True})
            connection.request("POST", "/v1/completions", body, {"Authorization": "Bearer sesame"})
            response = connection.getresponse()
            server.send_signal(signal.SIGTERM)
            chunks = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
            out, log = server.communicate(timeout=60)
        finally:
            server.kill()
    run = Store().get(chunks[0]["id"])
    assert (len(run.steps), run.text) == (1500, "".join(chunk["choices"][0]["text"] for chunk in chunks))
    assert (server.returncode, out) == (0, "")
    assert f"run {run.id}" in log
    assert not any(word in log for word in ("secret", "sesame", "Traceback"))


def test_a_port_that_is_taken_is_named_before_the_model_loads(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, _, error = cli("serve", "-m", "no/such-folder/anywhere", "--port", port)
    assert (status, error) == (
        2,
        f"error: Port {port} is in use. Stop the program that has it, or give another --port.\n",
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--host", "0.0.0.0"], "--api-key"),
        (["--port", "70000"], "--port"),
        (["--port", "0", "--cache-limit", "lots"], "--cache-limit"),
        (["--port", "0", "--prefix-cache", "5"], "--prefix-cache"),
        (["--offline"], "--offline needs --upstream"),
        (["--upstream", "http://127.0.0.1:1/v1", "-m", "any"], "--model is for a local model"),
    ],
)
def test_bad_flags_are_refused(cli, monkeypatch, arguments, words):
    monkeypatch.delenv("TOKENGLASS_API_KEY", raising=False)
    status, _, error = cli("serve", *arguments)
    assert status == 2 and words in error
