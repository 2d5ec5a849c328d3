"""Against a hub of our own on loopback."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import families
import pytest
import tiny

COMMIT = "c0" * 20


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        folder, name = self.server.folder, self.path.rpartition("/")[2]
        if self.path.partition("?")[0] == "/api/models/tiny/llama":
            files = [{"rfilename": path.name} for path in folder.iterdir()]
            status, body = 200, json.dumps({"id": "tiny/llama", "sha": COMMIT, "siblings": files}).encode()
        elif self.path.startswith(f"/tiny/llama/resolve/{COMMIT}/"):
            status, body = 200, (folder / name).read_bytes()
        else:
            status, body = 404, b""
        self.send_response(status)
        for header in {
            "Content-Length": len(body),
            "ETag": hashlib.sha1(body).hexdigest(),
            "X-Repo-Commit": COMMIT,
        }.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, llama_folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.asked = shutil.copytree(llama_folder, tmp_path / "repository"), []
    (server.folder / "pytorch_model.bin").write_bytes(b"not needed")
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def command(*arguments, **variables):
        variables |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path / "hub")}
        line = [sys.executable, "-m", "tokenglass", *arguments]
        return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)

    server.command = command
    server.run = lambda name="tiny/llama", **variables: command(
        "run", "hi", "-m", name, "--max-tokens", "2", "--json", **variables
    )
    yield server
    server.shutdown()
    server.server_close()


def test_the_needed_files_are_fetched_once_and_then_nothing_is_asked(hub):
    first = hub.run()
    assert json.loads(first.stdout)["model"]["revision"] == COMMIT
    assert "Downloading model.safetensors" in first.stderr
    assert not [path for path in hub.asked if path.endswith(".bin")]
    hub.asked.clear()
    assert (hub.run().returncode, hub.asked) == (0, [])


def test_an_unknown_model_gets_one_line(hub):
    done = hub.run("tiny/missing")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "tiny/missing is neither a folder" in done.stderr


def test_offline_with_nothing_cached(hub):
    done = hub.run(HF_HUB_OFFLINE="1")
    assert (done.returncode, done.stderr.count("\n"), hub.asked) == (2, 1, [])
    assert "Cannot download tiny/llama" in done.stderr


def test_offline_with_files_that_another_tool_cached(hub, tmp_path):
    shutil.copytree(hub.folder, tmp_path / "hub/models--tiny--llama/snapshots" / COMMIT)
    assert json.loads(hub.run(HF_HUB_OFFLINE="1").stdout)["model"]["revision"] == COMMIT


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"model_type": "mamba"}, "mamba"), ({"hidden_size": 2**24, "intermediate_size": 2**24}, "GB of memory")],
)
def test_a_model_that_cannot_run_is_refused_before_its_weights_are_fetched(hub, changes, cause):
    tiny.edit_json(hub.folder / "config.json", **changes)
    done = hub.run()
    assert done.returncode == 2
    assert cause in done.stderr
    assert not [path for path in hub.asked if path.endswith(".safetensors")]


def test_pull_list_describe_and_remove(hub, tmp_path):
    def models(*arguments):
        return json.loads(hub.command("models", *arguments, "--json", OLLAMA_MODELS=str(tmp_path / "none")).stdout)

    for kind in ("Q4_0", "Q8_0"):
        families.quantised(hub.folder / f"llama-{kind}.gguf", kind)
    assert models() == {"models": []}
    pulled = models("pull", "tiny/llama:q4_0")
    assert [path.rpartition("/")[2] for path in set(hub.asked) if "resolve" in path] == ["llama-Q4_0.gguf"]
    assert (pulled["types"], pulled["cache_bytes_per_token"]) == ({"Q4_0": 256 * (264 + 128 + 5 * 256)}, 2 * 64 * 2)
    assert pulled["weight_bytes"] == pulled["types"]["Q4_0"] * 18 // 32
    assert pulled["model"] == json.loads(hub.run("tiny/llama:q4_0").stdout)["model"]
    models("pull", "tiny/llama")
    assert [model["name"] for model in models("list")["models"]] == ["tiny/llama", "tiny/llama:Q4_0"]
    assert models("remove", "tiny/llama:Q4_0")["bytes"] == (hub.folder / "llama-Q4_0.gguf").stat().st_size
    assert [model["name"] for model in models()["models"]] == ["tiny/llama"]
    models("remove", "tiny/llama")
    assert models() == {"models": []}
    assert hub.command("models", "remove", str(hub.folder)).returncode == 2
    assert hub.run().returncode == 0
