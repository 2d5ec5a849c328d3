import contextlib
import io
import itertools
import json
import os
import re
import signal
import subprocess
import sys

import endpoints
import pexpect
import pytest
import talker

import tokenglass as tg
from tokenglass.chat.saved import conversations_folder, read_conversation
from tokenglass.cli.chat.session import _handle_line
from tokenglass.cli.chat.slash import ChatSession

COMMAND = [sys.executable, "-m", "tokenglass", "chat"]


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    return talker.save(tmp_path_factory.mktemp("talker") / "talker.json", context=1_000_000)


@pytest.fixture
def piped(cli, monkeypatch, model_file):
    def chat(lines, *arguments):
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(lines if isinstance(lines, bytes) else lines.encode()))
        )
        model = () if {"--resume", "--list", "--delete"} & set(arguments) else ("-m", model_file, "--temperature", 0)
        model = model[2:] if "-m" in arguments else model
        return cli("chat", *model, *arguments)

    return chat


def asked(name="last"):
    return [turn.messages[0]["content"] for turn in read_conversation(name).turns]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_each_line_of_a_pipe_is_a_turn(piped, encoding):
    status, out, err = piped("Écris in French\r\n\r\nGreet me.\n/usr/bin/env?\n//undo".encode(encoding))
    assert (status, out) == (0, "Fine.\nBonjour.\nFine.\nFine.\n")
    assert asked() == ["Écris in French", "Greet me.", "/usr/bin/env?", "/undo"]
    assert re.findall(r"\[run (\w+)", err) == [entry.id for entry in reversed(tg.Store().runs())]


def test_resume_list_and_json(piped):
    piped("Always answer in French.\n", "--name", "trip")
    status, out, _ = piped("Greet me.\n", "--resume", "trip", "--json")
    assert (status, json.loads(out)["text"], json.loads(out)["settings"]["temperature"]) == (0, "Bonjour.", 0)
    assert re.search(r'trip .* 2  "Always answer in French."', piped("", "--list")[1])
    assert [(c["name"], c["turns"]) for c in json.loads(piped("", "--list", "--json")[1])] == [("trip", 2)]
    assert "named trip already" in piped("Hi\n", "--name", "trip")[2]


def test_an_endpoint_is_not_said_to_repeat_itself(piped):
    with endpoints.Mock() as mock:
        mock.replies = [endpoints.says("Yes."), endpoints.says("No.")]
        status, out, err = piped("Well?\n/retry\n", "--endpoint", mock.url, "-m", "mock")
    assert (status, out) == (0, "Yes.\nNo.\n")
    assert "the same answer" not in err


def test_no_record_leaves_nothing_and_why_still_works(piped, tmp_path):
    status, _, err = piped("Reply in French.\nGreet me.\n/why\n/undo\n/context\n", "--no-record")
    assert status == 0
    assert "rests most on message 1 (user)" in err
    assert not (tmp_path / "home").exists()


def test_notes_context_and_compare(piped):
    piped("/remember My cat is called Miso.\n")
    status, out, err = piped("Cat?\n/withhold 1\n/retry\n/compare\n/context\n/notes\n/allow 1\n/retry\n")
    assert (status, out) == (0, "Miso.\nNo idea.\nMiso.\n")
    for shown in (
        "Sent note 1: My cat is called Miso.",
        "1 note left out",
        "Leaving out note 1",
        "note 1  it was withheld",
    ):
        assert shown in err
    assert piped("Cat?\n", "--no-notes")[1] == "No idea.\n"


def test_documents_system_prompt_and_settings_change_mid_way(piped, tmp_path):
    (tmp_path / "my pets").mkdir()
    (tmp_path / "my pets" / "cat.md").write_text("She is called Miso.")
    lines = f"Cat?\n/doc {tmp_path / 'my pets'}\n/retry\n/doc none\n/retry\n/system Reply in French.\nGreet me.\n"
    status, out, err = piped(lines + "/set max-tokens 2\nRamble.\n/save pets\n/quit\nNever sent\n")
    assert (status, out) == (0, "No idea.\nMiso.\nNo idea.\nBonjour.\nla la \n")
    assert "stopped by max_tokens" in err
    assert asked("pets") == ["Cat?", "Greet me.", "Ramble."]


def test_deleting_names_the_runs_and_erases_them_for_good_if_told(piped, tmp_path):
    secret = "My locker code is zebra-quartz-nine."
    piped("Unrelated.\n", "--name", "other")
    for name in ("kept", "gone"):
        piped(f"{secret}\nToss.\n/retry\n/why\n/undo\n", "--name", name)
    status, _, err = piped("", "--delete", "kept")
    assert (status, len(tg.Store().runs())) == (0, 7)
    assert "stored runs hold its text" in err
    data = json.loads(piped("", "--delete", "gone", "--yes", "--json")[1])
    assert {holder["id"] for holder in data["holders"]} <= set(data["erased"])
    assert [entry.id for entry in tg.Store().runs(experiments=True)] == list(read_conversation("other").runs)
    assert not any(b"quartz" in path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("lines", "arguments", "message"),
    [
        ("/undoo\n", (), "Did you mean /undo?"),
        ("/undo 2\n", (), "/undo takes nothing"),
        ("/why\n", (), "no answer yet"),
        ("/summary\n", (), "No summary is in use"),
        ("/set self 1\n", (), "no setting named self"),
        ("/withhold 9\n", (), "note 9"),
        ("/set temperature hot\n", (), "temperature cannot be"),
        (b"caf\xe9\n", (), "Standard input, line 1: This is not UTF-8"),
        ("Hi\n", ("--system", "x" * 90, "--context", 100), "never trimmed have"),
        ("Hi\n", ("--doc", sys.executable), "UTF-8"),
        ("Hi\n", ("--tools", "tools.py"), "no terminal to ask on. Add --yes"),
        ("Hi\n", ("--overflow", "forget"), "Give error, trim or summarise"),
        ("", ("--list", "--seed", 0), "--seed has no effect with --list"),
        ("", ("--resume", "nothing"), "No conversation is named nothing"),
    ],
)
def test_bad_input(piped, lines, arguments, message):
    status, out, err = piped(lines, *arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert not conversations_folder().exists()


def test_a_kill_mid_turn_loses_no_earlier_turn(model_file, piped):
    arguments = [*COMMAND, "-m", model_file, "--temperature", "0", "--name", "trip"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(b"Always answer in French.\nHi.\nRamble.\n")
        child.stdin.flush()
        seen = child.stdout.read(18)
        child.kill()
    assert seen == b"Fine.\nFine.\nla la "
    assert asked("trip") == ["Always answer in French.", "Hi."]
    assert piped("Greet me.\n", "--resume", "trip")[:2] == (0, "Bonjour.\n")


@pytest.fixture
def terminal(model_file):
    """`terminal(...)` opens the chat on a pseudo-terminal. Its `enter(keys, *shown)` waits for the next prompt too."""
    if os.name == "nt":
        pytest.skip("pexpect has no pseudo-terminal on Windows")
    children = []

    def start(*arguments):
        arguments = [*COMMAND[1:], *map(str, ("-m", model_file, "--temperature", 0, *arguments))]
        environment = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1", "NO_COLOR": "1"}
        child = pexpect.spawn(
            COMMAND[0], arguments, env=environment, encoding="utf-8", timeout=60, dimensions=(40, 120)
        )
        child.logfile_read = io.StringIO()
        children.append(child)

        def enter(keys, *shown, then=">>>"):
            child.send(keys)
            for text in (*shown, then):
                child.expect_exact(text)

        child.enter = enter
        enter("", "/help lists")
        return child

    yield start
    for child in children:
        child.close(force=True)


def test_typing_in_a_terminal(terminal):
    chat = terminal()
    chat.enter("reet mx\x7fe.\x01G\r", "Hello.", "of 1,000,000 tokens]")  # backspace, and Ctrl-A to the line's start
    chat.enter("one\x1b\rtwo\r", "Fine.")  # Alt+Enter
    chat.enter('"""\r/three\r\rfour\r"""\r', "Fine.")
    chat.enter("\x1b[200~pasted\rin French\x1b[201~\r", "Fine.")
    chat.enter("never sent\x03", "To leave")
    chat.enter("/nope\r", "There is no command /nope")
    chat.enter("Shout.\r", r"\x1b[31mRed[bold]")
    chat.enter("/undo\r", 'Took back "Shout."')
    chat.enter("\x1b[A", then="/undo")
    chat.enter("\x15/con\t", then="text")
    chat.enter("\r", "As sent for run", "kept for the reply", "Nothing was left out.")
    chat.enter("Ramble.\r", then="la la ")
    chat.enter("\x03", "stopped by cancelled")
    chat.enter("Greet me.\r", "Bonjour.")
    chat.enter("\x04", then="To go on: tokenglass chat --resume")
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0
    assert asked() == ["Greet me.", "one\ntwo", "/three\n\nfour", "pasted\nin French", "Ramble.", "Greet me."]
    assert "\x1b[31mRed" not in chat.logfile_read.getvalue()


def test_a_terminal_asks_before_a_tool_runs(terminal, tmp_path):
    (tmp_path / "tides.py").write_text(talker.TOOLS)
    chat, question = terminal("--tools", tmp_path / "tides.py"), 'Run tide(port="Oban")?'
    chat.enter("Tide?\ry\r", then=question)  # a yes that was typed ahead does not count
    chat.enter("\r", "did not allow", "Unknown.")
    assert not (tmp_path / "called").exists()
    chat.enter("/retry\r", then=question)
    chat.enter("always\r", 'Tool result: "4.2 metres"', "High.")
    assert (tmp_path / "called").read_text() == "Oban"
    chat.enter("/retry\r", "High.", "At temperature 0 the same context gives the same answer.")


def test_a_summary_is_shown_and_edited_in_a_terminal(terminal, piped):
    piped("Remark, of no weight.\n" * 8, "--name", "long")
    chat = terminal("--resume", "long", "--context", 450, "--overflow", "summarise")
    chat.enter("Cat?\r", "replaced by a summary", "Summary (/edit changes it): They talked.", "No idea.", "summarised]")
    chat.enter("/edit\r", then="They talked.")
    chat.enter(" She is called Miso.\r", "edited summary is sent")
    chat.enter("/retry\r", "Miso.")
    chat.enter("/why\r", "rests most on the summary")
    assert read_conversation("long").summary.text == "They talked. She is called Miso."


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Python drops one in a finalizer
@pytest.mark.parametrize("as_json", [False, True])
def test_wherever_ctrl_c_lands_what_is_printed_is_what_is_recorded(model_file, capsys, as_json):
    model, recorded, cut_off = tg.load(model_file, context=100), [], 0
    model.on_run = recorded.append
    for point in itertools.count(0, 13 if as_json else 3):
        chat, seen = tg.Conversation(model, max_tokens=3, temperature=0), itertools.count()

        def profile(frame, event, _, seen=seen, point=point):
            ours = re.search(r"tokenglass.(cli.chat|chat|api.stream|base.interrupts)", frame.f_code.co_filename)
            if event in ("call", "c_return") and ours and next(seen) == point:  # where Python looks for signals
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

        with contextlib.suppress(KeyboardInterrupt):
            try:
                sys.setprofile(profile)
                _handle_line(ChatSession(chat, as_json), "Ramble.")
            finally:
                sys.setprofile(None)
        text, out = "".join(run.text for run in recorded), capsys.readouterr().out
        assert out == ("".join(f"{tg.to_json(run)}\n" for run in recorded) if as_json else text + "\n" * bool(text))
        assert [message["content"] for message in chat.messages[1:]] == [text] * bool(text)
        assert model.engine.tasks == []
        cut_off += 0 < len(text) < len("la ") * 3
        recorded.clear()
        if next(seen) <= point:
            break
    assert cut_off > 3
