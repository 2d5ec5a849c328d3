import json

import numpy as np
import pytest
from embedders import encoder

import tokenglass as tg


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return encoder(tmp_path_factory.mktemp("embedder"))


def test_texts_files_and_lines_give_the_vectors_of_the_library(cli, folder, tmp_path):
    expected = tg.load(folder).embed(["The cat sat.", "rain", "in the hills"])
    (tmp_path / "two.txt").write_bytes(b"\xef\xbb\xbfrain\r\nin the hills\r\n")
    asked = "embed", "-m", folder, "The cat sat.", "--file", tmp_path / "two.txt", "--lines"
    status, out, _ = cli(*asked)
    assert (status, np.float32([json.loads(line) for line in out.splitlines()]).tolist()) == (
        0,
        expected.vectors.tolist(),
    )
    assert json.loads(cli(*asked, "--json")[1])["digest"] == expected.digest
    assert cli(*asked, "--out", tmp_path / "all.npy")[:2] == (0, "")
    assert np.array_equal(np.load(tmp_path / "all.npy"), expected.vectors)


def test_a_blank_line_keeps_its_place_and_is_named(cli, folder, tmp_path):
    (tmp_path / "gaps.txt").write_text("rain\n\nsnow\n \n")
    status, out, err = cli("embed", "-m", folder, "--file", tmp_path / "gaps.txt", "--lines")
    assert (status, len(out.splitlines())) == (0, 4)
    assert "2 blank lines, from line 2" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["the cat " * 200], "truncate"),
        ([""], "nothing to embed"),
        (["cat", "--out", "vectors.csv"], ".npy"),
        (["cat", "--cache-type", "float16"], "cannot be set for an encoder"),
    ],
)
def test_bad_input_gets_one_line(cli, folder, words, message):
    status, out, error = cli("embed", "-m", folder, *words)
    assert (status, out, error.count("\n"), message in error) == (2, "", 1, True), error


def test_a_chat_model_is_refused_with_one_to_use_instead(cli, llama_folder):
    assert "all-MiniLM-L6-v2" in cli("embed", "-m", llama_folder, "cat")[2]
