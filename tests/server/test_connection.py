"""Connections that send nothing."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import tiny

import tokenglass as tg


def connected(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=20)


def test_a_silent_client_is_dropped_but_not_one_that_waits_for_its_answer_or_between_requests(gated):
    site, gate = gated(client_timeout=1)
    waiting, between = site.begin(prompt="a", max_tokens=1), site.begin("/tokenize", prompt="a")
    between.getresponse().read()
    site.until(lambda: gate.passes)
    head = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
    with ExitStack() as stack:
        silent = {sent: stack.enter_context(connected(site.url)) for sent in (b"", head[:20], head + b"{")}
        for sent, connection in silent.items():
            connection.sendall(sent)
        assert [connection.recv(1) for connection in silent.values()] == [b""] * 3
    gate.let()
    between.request("GET", "/health")
    assert waiting.getresponse().status == between.getresponse().status == 200


@pytest.mark.skipif(os.name == "nt", reason="Windows has no ulimit")
def test_at_the_limit_on_files_idle_connections_make_room_and_the_log_has_one_line(tmp_path):
    model = tiny.scripted(tmp_path / "model.json", ["a"])
    serve = [sys.executable, "-m", "tokenglass", "serve", "-m", str(model), "--port", "0"]
    command = ["sh", "-c", 'ulimit -n 100 && exec "$@"', "sh", *serve]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, stderr=log, start_new_session=True) as server,
        ExitStack() as stack,
    ):
        stack.callback(server.kill)
        while "inspector" not in (opening := (tmp_path / "log").read_text()):
            with pytest.raises(subprocess.TimeoutExpired):
                server.wait(0.05)
        url = opening.partition("/v1")[0].split()[-1]
        for _ in range(140):
            stack.enter_context(connected(url))
        connection = stack.enter_context(closing(HTTPConnection(urlsplit(url).netloc, timeout=20)))
        connection.request("POST", "/v1/completions", json.dumps({"prompt": ">"}))
        assert tg.Store().get(json.load(connection.getresponse())["id"]).text == "a"
    said = (tmp_path / "log").read_text()
    assert (said.count("limit on open files"), "Traceback" in said) == (1, False)
