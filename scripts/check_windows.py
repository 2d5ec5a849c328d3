"""What check_windows.sh runs on Windows Python: the commands, the store, the server and the pinned digests."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import check_install
import digests

from tokenglass.base.files import write_whole

COMMAND, ASKED = (sys.executable, "-m", "tokenglass"), ("-m", "./smol", "--seed", "1", "--max-tokens", "8")


def printed(*words: str, given: bytes = b"") -> bytes:
    done = subprocess.run([*COMMAND, *words], input=given, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def data(*words: str) -> Any:
    return json.loads(printed(*words, "--json"))


def a_run_has_the_digest_that_it_has_on_linux() -> None:
    assert data("run", "Name a river.", *ASKED)["digest"] == json.loads(Path("linux.json").read_bytes())["digest"]
    assert data("replay", "linux.json", "-m", "./smol")["ok"]


def the_pinned_digests_stand() -> None:
    found = digests.fingerprints([str(path) for path in Path("../models").iterdir()])
    assert found == digests.PINNED, [name for name in found if found[name] != digests.PINNED[name]]


def why_finds_the_sentence_in_files_named_by_a_pattern() -> None:
    runs = []
    for amount in (600, 750):
        Path("office.md").write_text(f"Work at home on Fridays.\nThe home office budget is {amount} per year.\n")
        Path("hotel.md").write_text("Hotels may cost 200 a night.\n")
        asked = "What is the home office budget?", "--doc", "*.md", "--temperature", "0", "--max-tokens", "20"
        runs.append(data("run", *asked, "-m", "./smol")["id"])
    assert [edit["name"] for edit in data("why", *runs)["edits"] if edit["cause"]] == ["office.md"]


def a_pipe_carries_text_unchanged() -> None:
    prompt = "één\r\n*.md ~ %PATH%\n1\n2\n3\n"
    answer = printed("run", "-", "--raw", *ASKED, given=prompt.encode())
    run = json.loads(printed("runs", "export", "last"))
    assert (run["prompt"]["text"], answer) == (prompt, f"{run['text']}\n".encode())
    assert data("run", "*", "--raw", *ASKED)["prompt"]["text"] == "*"


def a_file_is_replaced_while_it_is_read() -> None:
    write_whole(path := Path("read.txt"), b"old")
    threading.Timer(0.3, path.open("rb").close).start()
    write_whole(path, b"new")
    assert path.read_bytes() == b"new"


def the_store_and_a_chat_keep_and_erase() -> None:
    printed("chat", "--name", "trip", *ASKED, given=b"Name a walrus.\r\nAnd another.\r\n")
    found = [run["id"] for run in data("runs", "search", "walrus")]
    assert len(found) == 2
    printed("runs", "export", *found, "--out", "exported")
    printed("runs", "delete", *found)
    assert data("runs", "search", "walrus") == []
    printed("runs", "import", "exported/*.json")
    assert data("replay", found[0], "-m", "./smol")["ok"]


def the_server_answers_and_records() -> None:
    served = json.loads(printed("runs", "export", check_install.use_the_server(COMMAND, "./smol")))
    assert served["digest"] == data("run", "Name a river.", *ASKED, "--temperature", "0.7")["digest"]


def an_application_is_evaluated() -> None:
    example = Path(__file__).parents[1] / "examples" / "rag"
    target = "--target", f"{example / 'app.py'}:answer", "-m", str(example / "model.json")
    assert data("eval", str(example / "cases.csv"), *target)["pass_rate"] == 1


CHECKS: tuple[Callable[[], None], ...] = (
    a_run_has_the_digest_that_it_has_on_linux,
    the_pinned_digests_stand,
    why_finds_the_sentence_in_files_named_by_a_pattern,
    a_pipe_carries_text_unchanged,
    a_file_is_replaced_while_it_is_read,
    the_store_and_a_chat_keep_and_erase,
    the_server_answers_and_records,
    an_application_is_evaluated,
)


def main() -> None:
    assert os.name == "nt", "Run scripts/check_windows.sh."
    os.environ |= {
        "TOKENGLASS_HOME": str(Path("home").absolute()),
        "TOKENGLASS_CACHE": str(Path("../cache").absolute()),
    }
    failed = 0
    for check in CHECKS:
        try:
            check()
            print("ok    ", check.__name__, flush=True)
        except Exception as error:
            failed += 1
            print("FAILED", check.__name__, ascii(error)[-1500:], flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
