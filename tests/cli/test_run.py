import io
import json
import signal
import subprocess
import sys

import pytest
import tiny

from tokenglass.text.visible import harmless

COMMAND = [sys.executable, "-m", "tokenglass"]


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_the_answer_goes_to_stdout_and_all_else_to_stderr(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENGLASS_MODEL", str(tiny.scripted(tmp_path / "m.json", ["[b]é", " you"])))
    status, out, err = cli("run", ">")
    assert (status, out) == (0, "[b]é you\n")
    assert "no chat template" in err
    assert "stopped by end_token" in err


def test_json_is_the_same_run_as_the_librarys(cli, llama, llama_folder):
    flags = [
        "--system",
        "Be brief.",
        "--temperature",
        0.7,
        "--top-k",
        1,
        "--seed",
        4,
        "--max-tokens",
        6,
        "--stop",
        "zz",
    ]
    data = strict(cli("run", "hi", "-m", llama_folder, "--json", "--logit-bias", "9=-inf", *flags)[1])
    same = llama.chat("hi", system="Be brief.", top_k=1, max_tokens=6)
    assert (data["digest"], data["text"], data["settings"]["stop"]) == (same.digest, same.text, ["zz"])
    assert [part["source"] for part in data["prompt"]["parts"]] == [
        "template",
        "system",
        "template",
        "user",
        "template",
    ]
    assert data["steps"][0]["kept"] == {"model": 264, "bias": 264, "temperature": 264, "top_k": 1}


def test_a_chosen_seed_repeats_the_run(cli, llama_folder):
    arguments = ["run", "hi", "-m", llama_folder, "--json", "--max-tokens", 9]
    first = strict(cli(*arguments)[1])
    assert strict(cli(*arguments, "--seed", first["settings"]["seed"])[1])["digest"] == first["digest"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_prompt_from_stdin_is_not_altered(cli, llama_folder, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(" é\r\n\r\n".encode(encoding))))
    out = cli("run", "-", "--raw", "-m", llama_folder, "--json", "--max-tokens", 1)[1]
    assert strict(out)["prompt"]["text"] == " é\r\n\r\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--top-p", "2"], "top_p cannot be 2"),
        (["--temperature", "warm"], "--temperature"),
        (["--threads", "0"], "threads cannot be 0"),
        (["--context", "4"], "the context holds 4"),
        (["--logit-bias", "999=1"], "out of range"),
        (["--logit-bias", "cat"], "--logit-bias takes"),
        (["--raw", "--system", "x"], "--system needs"),
        (["--colour"], "--colour"),
        (["-m", "./no/such/folder"], "no file or folder"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(cli, llama_folder, flags, cause):
    status, out, err = cli("run", "hi", *([] if "-m" in flags else ["-m", llama_folder]), *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_terminal_is_never_sent_control_sequences(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert cli("run", ">", "-m", tiny.scripted(tmp_path / "m.json", ["\x1b", "[2J"]))[1] == "\\x1b[2J\n"
    assert harmless("a\tb\n\r\x9b\u202e") == "a\tb\n\\r\\x9b\\u202e"


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_ends_the_run_as_cancelled(tmp_path):
    model = tiny.table(tmp_path / "m.json", [{"next": {"a": 1}}], context=10**6)
    process = subprocess.Popen([*COMMAND, "run", "a", "-m", model], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    first = process.stdout.raw.read(1)
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=60)
    assert process.returncode == 130
    assert f"{len((first + out).strip())} out" in err.decode()
    assert "stopped by cancelled" in err.decode()


def imported(*arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_heavy_imports_are_lazy(llama, llama_folder):
    assert not imported("run", "--help") & {"numpy", "numba", "llvmlite", "tokenizers", "huggingface_hub"}
    running = imported("run", "hi", "-m", llama_folder, "--max-tokens", "1")
    assert running & {"llvmlite", "numba", "torch", "transformers"} == {"llvmlite"}


def test_bench_reports_consistent_figures(cli, llama_folder):
    arguments = ["bench", "-m", llama_folder, "--prompt-tokens", 20, "--generated-tokens", 5, "--repeats", 1]
    data = strict(cli(*arguments, "--json")[1])
    assert min(data["prompt_tokens_per_second"], data["memory_gb_per_second"], data["peak_gflops"]) > 0
    streamed = data["generation_gb_per_second"] * 1e9 / data["generated_tokens_per_second"]
    assert 1 < streamed / (llama_folder / "model.safetensors").stat().st_size * 1.1 < 1.6
    assert data["digest"][:16] in cli(*arguments, "--threads", 1)[1]
    assert cli("bench", "-m", llama_folder)[0] == 2


def test_a_stop_that_spells_a_newline_gets_a_notice(cli, llama_folder):
    assert "a backslash and an n" in cli("run", "hi", "-m", llama_folder, "--max-tokens", 1, "--stop", "\\n")[2]
