import json

import pytest

import tokenglass as tg
from tokenglass.prompt.retrieval import documents

FILLER = "Nothing here is of any interest.\n\n" * 40


@pytest.fixture
def folder(tmp_path):
    files = {"b.TXT": FILLER, "hr/a.md": f"{FILLER}Hotel limit: 200.\n\n{FILLER}", ".git/c.md": "no", "d.png": "\0"}
    for name, text in files.items():
        (file := tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
    return tmp_path / "docs"


def test_a_folder_gives_its_text_files_and_names_the_others(folder, tmp_path, caplog):
    (tmp_path / "secret.txt").write_text("secret")
    (folder / "link.txt").symlink_to(tmp_path / "secret.txt")
    assert [(d.name, d.origin) for d in tg.read_documents([folder])] == [
        ("b.TXT", str(folder / "b.TXT")),
        ("hr/a.md", str(folder / "hr" / "a.md")),
    ]
    assert "d.png, link.txt." in caplog.text


def test_bad_folders_are_refused(folder, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    with pytest.raises(tg.InputError, match="holds no file that ends in"):
        tg.read_documents([tmp_path / "empty"])
    with pytest.raises(tg.InputError, match="given 2 times"):
        tg.read_documents([folder, folder / "b.TXT"])
    (folder / "photo.md").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    with pytest.raises(tg.InputError, match=r"photo\.md, line 1: This is not UTF-8"):
        tg.read_documents([folder])
    monkeypatch.setattr(documents, "MOST_FILES", 2)
    with pytest.raises(tg.InputError, match="limit of 2"):
        tg.read_documents([folder])


def test_run_sends_the_best_passage_and_records_the_rest(cli, folder, llama_folder):
    status, out, err = cli("run", "Hotel limit?", "--doc", folder, "-m", llama_folder, "--max-tokens", 9, "--json")
    run = json.loads(out)
    (sent,) = run["request"]["documents"]
    first, last = sent["lines"]
    assert sent["text"] == "".join((folder / "hr" / "a.md").read_text().splitlines(keepends=True)[first - 1 : last])
    assert (status, "Hotel limit: 200." in run["prompt"]["text"]) == (0, True)
    assert [w["name"] for w in run["prompt"]["left_out"]] == [
        "b.TXT",
        f"hr/a.md:1-{first - 1}",
        f"hr/a.md:{last + 1}-162",
    ]
    assert f"Sent: hr/a.md:{first}-{last}." in err
    assert cli("replay", "last")[0] == 0


@pytest.mark.parametrize("context", [130, 200, 400])
def test_passages_leave_room_for_the_answer(cli, folder, llama_folder, context):
    words = ["--doc", folder, "-m", llama_folder, "--context", context, "--max-tokens", 5, "--ignore-eos", "--json"]
    run = json.loads(cli("run", "interest?", *words)[1])
    assert run["request"]["documents"]
    assert context / 2 < run["usage"]["prompt_tokens"] <= context - 5


def test_no_room_for_any_passage_is_an_error(cli, folder, llama_folder):
    status, _, err = cli("run", "Hotel limit?", "--doc", folder, "-m", llama_folder, "--context", 40)
    assert (status, "no room for a passage" in err) == (2, True)


def test_why_checks_a_passage_against_its_own_lines(cli, folder, llama_folder):
    words = ["Hotel limit?", "--doc", folder, "-m", llama_folder, "--max-tokens", 1, "--seed", 1, "--json"]
    ids, file = [json.loads(cli("run", *words)[1])["id"] for _ in "ab"], folder / "hr" / "a.md"
    for old, new, stale in [("interest", "note", []), ("200", "250", ["external_data"])]:
        file.write_bytes(file.read_bytes().replace(old.encode(), new.encode(), 1))
        assert [change["location"] for change in json.loads(cli("why", *ids, "--json")[1])["changed"]] == stale


def test_documents_that_just_fit_are_sent_whole(cli, llama_folder, tmp_path):
    (document := tmp_path / "limits.txt").write_text("The hotel limit is 200.\n\n" * 8)
    words = ["run", "Hotel limit?", "--doc", document, "-m", llama_folder, "--max-tokens", 50, "--json"]
    roomy = json.loads(cli(*words)[1])["prompt"]
    assert json.loads(cli(*words, "--context", len(roomy["ids"]))[1])["prompt"] == roomy
    assert json.loads(cli(*words, "--context", len(roomy["ids"]) - 1)[1])["prompt"]["left_out"]
