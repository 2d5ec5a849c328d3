"""Install tokenglass as a user would, outside the checkout, and use it: no extras, no compiler, and then no network.

    python scripts/check_install.py [--git] [--python PATH]

By default it installs a wheel that it builds. With --git it installs the last commit from the checkout's git URL.
"""

import argparse
import json
import os
import re
import socket
import stat
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[1]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION, SETTINGS = "Name a river.", {"seed": 1, "max_tokens": 8, "temperature": 0.7}


def call(*command: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != status or "Traceback" in done.stderr:
        sys.exit(f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done


def install(python: str, git: bool, scratch: Path) -> Path:
    """Returns the folder of the environment's programs."""
    call(python, "-m", "venv", scratch / "environment")
    programs = scratch / "environment" / ("Scripts" if os.name == "nt" else "bin")
    pip: list[str | Path] = [programs / "python", "-m", "pip"]
    if git:
        call(*pip, "install", "--only-binary", ":all:", "--no-binary", "tokenglass", f"git+{PROJECT.as_uri()}")
    else:
        call(*pip, "wheel", "--no-deps", "--wheel-dir", scratch, PROJECT)
        call(*pip, "install", "--only-binary", ":all:", *scratch.glob("tokenglass-*.whl"))
    return programs


def contents(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def fetch(url: str, body: Any = None) -> bytes:
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return bytes(response.read())


def use_the_server(tokenglass: Sequence[str | Path], model: str = MODEL) -> str:
    """Returns the id of an answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*tokenglass, "serve", "-m", model, "--port", str(port)]) as server:
        try:
            for _ in range(600):
                try:
                    page = fetch(url).decode()
                    break
                except urllib.error.URLError:
                    time.sleep(0.1)
            else:
                sys.exit("The server did not start.")
            web = PROJECT / "src/tokenglass/inspector/web"
            mount = re.findall(r'src="/?([^"/]+)/', page)[0]
            for path in (*web.rglob("*.js"), *web.rglob("*.css")):
                assert fetch(f"{url}/{mount}/{path.relative_to(web).as_posix()}")
            assert b"swagger" in fetch(f"{url}/docs")
            body = {"model": model, "messages": [{"role": "user", "content": QUESTION}], **SETTINGS}
            return str(json.loads(fetch(f"{url}/v1/chat/completions", body))["id"])
        finally:
            server.terminate()


def use(tokenglass: Path) -> str:
    """Returns the digest of an answer."""
    flags = [word for name, value in SETTINGS.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    run = json.loads(call(tokenglass, "run", QUESTION, "-m", MODEL, *flags, "--json").stdout)
    os.environ["HF_HUB_OFFLINE"] = "1"
    call(tokenglass, "replay", run["id"])
    served = json.loads(call(tokenglass, "runs", "export", use_the_server([tokenglass])).stdout)
    assert served["digest"] == run["digest"]
    call(tokenglass, "run", "Name a lake.", "-m", MODEL, *flags)
    assert json.loads(call(tokenglass, "why", run["id"], "last", "--json").stdout)["changed"]
    Path("text.txt").write_text(QUESTION * 1000)
    assert "train" in call(tokenglass, "train", "transformer", "text.txt", "--out", "model", status=2).stderr
    return str(run["digest"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--git", action="store_true")
    parser.add_argument("--python", default=sys.executable)
    given = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        programs = install(given.python, given.git, scratch)
        installed = contents(programs.parent)
        for path in programs.parent.rglob("*"):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
        os.environ |= {
            "PATH": str(programs),
            "TOKENGLASS_HOME": f"{scratch}/home",
            "TOKENGLASS_CACHE": f"{scratch}/cache",
        }
        os.chdir(scratch)
        digest = use(programs / "tokenglass")
        os.chdir(PROJECT)
        assert contents(programs.parent) == installed  # root can write whatever the permissions say
        print(f"{call(programs / 'python', '--version').stdout.strip()}: installed and used; digest {digest[:16]}")


if __name__ == "__main__":
    main()
