"""Endpoints for tests, on this machine: a scripted mock for the faults, and a real llama-server."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

KEY = "sk-mock-4f9Zq7Lm2Xw8Rt5Vb3Nc6Hd1"
DONE = b"data: [DONE]\n\n"
STALL, CUT = "stall", "cut"  # among a reply's pieces: wait until the client hangs up; hang up


@dataclass
class Reply:
    pieces: list  # bytes, STALL, CUT, or a function to call
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


@dataclass
class Heard:
    path: str
    headers: dict
    content: bytes

    @property
    def body(self):
        return json.loads(self.content)


def event(**data):
    return f"data: {json.dumps(data, ensure_ascii=True)}\n\n".encode()


def entry(token, top=None):
    """`top` maps tokens to logprobs, and holds this one."""
    top = top or {token: -0.25, "other": -2.0}
    listed = [{"token": text, "logprob": logprob, "bytes": list(text.encode())} for text, logprob in top.items()]
    return {"token": token, "logprob": top[token], "bytes": list(token.encode()), "top_logprobs": listed}


def delta(token, top=None, *, logprobs=True, index=0):
    rated = {"content": [entry(token, top)]} if logprobs else None
    return event(choices=[{"index": index, "delta": {"content": token}, "logprobs": rated}], model="mock-1")


def says(*tokens, logprobs=True, finish="stop", **about):
    """A streamed answer. A token is its text, or its text and its `top`."""
    deltas = [delta(*(token if isinstance(token, tuple) else [token]), logprobs=logprobs) for token in tokens]
    usage = event(choices=[], usage={"prompt_tokens": 9, "completion_tokens": len(tokens)}, **about)
    return Reply([*deltas, event(choices=[{"index": 0, "delta": {}, "finish_reason": finish}]), usage, DONE])


def whole(data, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply([json.dumps(data).encode()], status, {"content-type": "application/json", **headers})


def refuses(status, message, **headers):
    return whole({"error": {"message": message}}, status, **{"retry_after_ms": "1"} | headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        mock, content = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        mock.heard.append(Heard(self.path, {name.lower(): value for name, value in self.headers.items()}, content))
        reply = mock.replies.pop(0) if len(mock.replies) > 1 else mock.replies[0]
        reply = reply(json.loads(content)) if callable(reply) else reply
        self.close_connection = True
        with suppress(OSError):
            self._send(reply)

    do_GET = do_POST

    def _send(self, reply):
        if reply.pieces[:1] != [STALL]:
            self.send_response(reply.status)
            for pair in (reply.headers | {"transfer-encoding": "chunked", "connection": "close"}).items():
                self.send_header(*pair)
            self.end_headers()
        for piece in [*reply.pieces, b""]:
            if piece == STALL:
                self.connection.settimeout(20)
                self.rfile.read(1)
                self.server.hung_up.set()
            if piece in (STALL, CUT):
                return
            if callable(piece):
                piece()
            else:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    """It gives `replies` in turn, and then the last again and again. One may be a function of the request's body.

    `heard` holds the requests.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies, self.heard, self.hung_up = [says("Hel", "lo")], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@contextmanager
def closed_port():
    """The URL of a port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


def tiny_gguf(path):
    """A float Llama that writes printable ASCII. llama.cpp wants its counts unsigned."""
    import gguf
    import numpy as np
    import tiny

    writer, width, tokenizer = gguf.GGUFWriter(path, "llama"), 64, tiny.byte_tokenizer()
    counts = {"context_length": 256, "embedding_length": width, "feed_forward_length": width, "block_count": 1}
    for key, count in (counts | {"attention.head_count": 2, "attention.head_count_kv": 2}).items():
        writer.add_uint32(f"llama.{key}", count)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([tokenizer.id_to_token(n) for n in range(tiny.TOKENS)])
    writer.add_token_types([3] * 3 + [1] * (tiny.TOKENS - 3))
    writer.add_token_merges([" ".join(pair) for pair in tiny.MERGES])
    writer.add_eos_token_id(2)
    writer.add_chat_template(tiny.CHATML)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", tiny.numbers(name, width, width, scale=0.15))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    letters = np.float32(
        [tokenizer.decode([n]).isalpha() and tokenizer.decode([n]).isascii() for n in range(tiny.TOKENS)]
    )
    writer.add_tensor("token_embd.weight", tiny.numbers("in", tiny.TOKENS, width))
    writer.add_tensor("output.weight", tiny.numbers("out", tiny.TOKENS, width, scale=0.9) * letters[:, None])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextmanager
def llama_server(folder):
    """Gives the URL of a llama-server that wants KEY, and its model's file."""
    if not (program := os.environ.get("TOKENGLASS_TEST_LLAMA_SERVER") or shutil.which("llama-server")):
        pytest.skip("llama-server is not on PATH, and TOKENGLASS_TEST_LLAMA_SERVER does not name it")
    path, log = tiny_gguf(folder / "tiny.gguf"), folder / "log.txt"
    with closed_port() as url:
        port = httpx2.URL(url).port
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -t 1 -c 256 -np 1 -ctk f32 -ctv f32 -fa off".split()
    with (
        log.open("w") as output,
        subprocess.Popen([program, "-m", path, *options], stdout=output, stderr=output) as run,
    ):
        try:
            deadline = time.monotonic() + 120
            while "listening on" not in log.read_text(errors="replace") or not _is_ready(url):
                assert run.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")[-2000:]
                time.sleep(0.1)
            yield url, path
        finally:
            run.kill()


def _is_ready(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    return False
