"""Against a hub of our own on loopback."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import families
import numpy as np
import pytest
import tiny
from huggingface_hub import HfApi, constants, hf_hub_download, hf_hub_url, scan_cache_dir
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

import tokenglass as tg

COMMIT, NEWER = "c0" * 20, "d1" * 20


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        folder, path, commit = self.server.folder, self.path.partition("?")[0], self.server.main
        commit = next((c for c in (COMMIT, NEWER) if c in path), commit)
        if self.server.gone:
            status, body = 404, b""
        elif path.partition("/revision/")[0] == "/api/models/tiny/llama":
            files = [{"rfilename": path.name} for path in folder.iterdir()]
            status, body = 200, json.dumps({"id": "tiny/llama", "sha": commit, "siblings": files}).encode()
        elif path.startswith(f"/tiny/llama/resolve/{commit}/"):
            status, body = 200, (folder / path.rpartition("/")[2]).read_bytes()
        else:
            status, body = 404, b""
        self.send_response(status)
        for header in {
            "Content-Length": len(body),
            "ETag": hashlib.sha1(body).hexdigest(),
            "X-Repo-Commit": commit,
        }.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # a client that wants only a header hangs up
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, llama_folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.asked = shutil.copytree(llama_folder, tmp_path / "repository"), []
    server.main, server.gone = COMMIT, False
    (server.folder / "pytorch_model.bin").write_bytes(b"not needed")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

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


@pytest.fixture
def cache(hub, tmp_path, monkeypatch, llama):
    """Point this process at the hub, with empty caches. `llama` has loaded the kernels from the real one."""
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.model_info", HfApi(endpoint).model_info)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", partial(hf_hub_download, endpoint=endpoint))
    monkeypatch.setattr("huggingface_hub.hf_hub_url", partial(hf_hub_url, endpoint=endpoint))
    monkeypatch.setattr("huggingface_hub.scan_cache_dir", partial(scan_cache_dir, tmp_path / "hub"))
    monkeypatch.setenv("TOKENGLASS_CACHE", str(tmp_path / "ours"))
    return tmp_path / "hub"


def references(cache):
    """What `hf cache prune` goes by: it deletes each revision that has no reference."""
    scanned = scan_cache_dir(cache)
    assert not scanned.warnings
    return {revision.commit_hash: set(revision.refs) for repo in scanned.repos for revision in repo.revisions}


def test_a_download_is_not_pruned_and_stays_at_its_commit_without_our_cache(hub, cache, tmp_path):
    tg.load("tiny/llama")
    assert references(cache) == {COMMIT: {"main"}}
    shutil.rmtree(tmp_path / "ours")
    hub.main = NEWER
    assert tg.load("tiny/llama").identity.revision == COMMIT
    assert tg.load("tiny/llama", revision=NEWER).identity.revision == NEWER
    tg.load("tiny/llama", revision="v2")
    assert references(cache) == {COMMIT: {"main"}, NEWER: {"v2"}}


def test_a_download_of_an_earlier_release_gains_its_reference_offline(hub, cache, tmp_path):
    tg.load("tiny/llama")
    shutil.rmtree(cache / "models--tiny--llama/refs", ignore_errors=True)
    for path in (tmp_path / "ours/hub").iterdir():
        tiny.write_json(path, [*json.loads(path.read_text())[:2], None])
    hub.asked.clear()
    tg.load("tiny/llama")
    assert (references(cache), hub.asked) == ({COMMIT: {"main"}}, [])


def test_a_cached_model_outlives_its_repository(hub, cache, tmp_path, caplog):
    run = tg.load("tiny/llama").chat("hi", max_tokens=2)
    shutil.rmtree(tmp_path / "ours")
    hub.gone = True
    assert tg.load("tiny/llama").identity == run.model
    assert "no longer offers" in caplog.text
    assert tg.replay(run)


def test_a_cached_adapter_loads_and_says_so_when_its_template_cannot_be_had(hub, cache, llama_folder):
    tiny.with_adapter(hub.folder)
    (hub.folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert tg.load(llama_folder, adapter="tiny/llama").chat("hi", max_tokens=1).prompt.text == "hi"
    next(cache.rglob("tokenizer_config.json")).unlink()
    hub.gone = True
    assert "template are not used" in tg.load(llama_folder, adapter="tiny/llama").chat("hi", max_tokens=1).notices[0]


@pytest.mark.parametrize(
    ("given", "name", "commit"),
    [
        ("hf.co/tiny/llama", "tiny/llama", COMMIT),
        ("https://huggingface.co/tiny/llama/", "tiny/llama", COMMIT),
        (f"https://huggingface.co/tiny/llama/tree/{NEWER}", "tiny/llama", NEWER),
        ("hf.co/tiny/llama:Q8_0", "tiny/llama:Q8_0", COMMIT),
        ("https://huggingface.co/tiny/llama/resolve/main/m_q8_0.gguf?download=true", "tiny/llama:m_q8_0", COMMIT),
    ],
)
def test_names_as_they_are_copied_from_the_hub(hub, cache, cli, given, name, commit):
    families.quantised(hub.folder / "m_q8_0.gguf", "Q8_0")
    model = json.loads(cli("run", "hi", "-m", given, "--max-tokens", 1, "--json")[1])["model"]
    assert (model["name"], model["revision"]) == (name, commit)
    assert cli("replay", "last")[0] == 0
    assert cli("models", "remove", given)[0] == 0
    assert references(cache) == {}


def test_a_repository_of_gguf_files_needs_no_tag_if_one_is_usual(hub, cache, caplog):
    for path in list(hub.folder.iterdir()):
        path.unlink()
    for kind in ("Q4_0", "Q8_0"):
        families.quantised(hub.folder / f"m_{kind.lower()}.gguf", kind)
    with pytest.raises(tg.ModelError, match="one of: :Q4_0, :Q8_0"):
        tg.load("hf.co/tiny/llama")
    families.quantised(hub.folder / "m_q4_k_m.gguf", "Q4_K")
    assert tg.load("hf.co/tiny/llama").identity.name == "tiny/llama:Q4_K_M"
    assert "tiny/llama:Q4_K_M is used" in caplog.text


def test_a_hub_model_that_seems_too_large_is_fetched_if_asked(hub, cache, cli, monkeypatch):
    monkeypatch.setattr("tokenglass.models.weights.available_memory", lambda: 1000)
    assert cli("models", "pull", "tiny/llama")[0] == 2
    assert cli("models", "pull", "tiny/llama", "--skip-memory-check")[0] == 0
    assert cli("run", "hi", "-m", "tiny/llama", "--max-tokens", 1, "--skip-memory-check")[0] == 0


def put_shared(cache, repository, file, data):
    """Cache a file as huggingface_hub does a download through Xet."""
    folder, digest = cache / f"models--{repository.replace('/', '--')}", hashlib.sha256(data).hexdigest()
    blob, link = folder / "blobs" / digest, folder / "snapshots" / COMMIT / file
    for path in (blob, link):
        path.parent.mkdir(parents=True, exist_ok=True)
    blob.write_bytes(data)
    assert publish_blob_to_shared_store(blob_path=str(blob), xet_hash=digest, cache_dir=cache, expected_size=len(data))
    link.symlink_to(os.path.relpath(blob, link.parent))
    return link


@pytest.mark.skipif(os.name == "nt", reason="the shared store is made of symbolic links")
def test_removing_frees_what_it_says_and_nothing_of_anothers(cache, cli):
    def remove(name):
        before = scan_cache_dir(cache).size_on_disk
        freed = json.loads(cli("models", "remove", name, "--json")[1])["bytes"]
        assert before - scan_cache_dir(cache).size_on_disk == freed
        return freed

    for file, size in {"m-Q4_0.gguf": 400, "m-Q5_0.gguf": 500, "m-Q6_K.gguf": 600, "m-Q8_0.gguf": 800}.items():
        put_shared(cache, "one/m", file, bytes(size))
    theirs = [put_shared(cache, "two/m", f"{size}.gguf", bytes(size)) for size in (400, 800)]
    assert [remove(name) for name in ("one/m:Q4_0", "one/m:Q5_0", "one/m")] == [0, 500, 600]
    assert [path.read_bytes() for path in theirs] == [bytes(400), bytes(800)]
    assert remove("two/m") == 1200


@pytest.mark.parametrize(
    ("architecture", "keys", "kind", "cause"),
    [
        ("mamba", {}, "Q8_0", "'mamba' is not supported"),
        ("llama", {"expert_count": 8}, "Q8_0", "llama.expert_count"),
        ("llama", {}, "IQ1_S", "as IQ1_S"),
    ],
)
def test_a_gguf_file_that_cannot_run_is_refused_by_its_header_alone(hub, tmp_path, architecture, keys, kind, cause):
    blocks = np.zeros((tiny.TOKENS, {"Q8_0": 8 * 34, "IQ1_S": 50}[kind]), np.uint8)
    tensors = {"token_embd.weight": (kind, blocks), "rope_freqs.weight": np.ones(16, np.float32)}
    families.write_gguf(hub.folder / "m-Q8_0.gguf", architecture, keys, tensors)
    done = hub.run("tiny/llama:Q8_0")
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True), done.stderr
    assert list((tmp_path / "hub").rglob("blobs/*")) == []


def test_a_gguf_file_whose_config_is_partly_in_tensors_gives_the_digest_that_it_does_on_disk(hub, tmp_path):
    folder, divisors = families.family("llama", tmp_path / "llama"), {"rope_freqs.weight": np.float32([1, 2, 3, 4])}
    path = shutil.copy(families.as_gguf(folder, "llama", extra=divisors), hub.folder / "m-F32.gguf")
    asking = "run", "hi", "--max-tokens", "9", "--temperature", "0", "--json", "-m"
    there, here = (json.loads(hub.command(*asking, name).stdout) for name in ("tiny/llama:F32", path))
    assert there["digest"] == here["digest"]
