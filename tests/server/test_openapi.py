import re

import pytest
import schemathesis
from hypothesis import given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

import tokenglass as tg

ROUTES = [
    *(("/v1/chat/completions", 60), ("/v1/completions", 60), ("/render", 15), ("/tokenize", 10), ("/detokenize", 10)),
    *(("/v1/models", 1), ("/v1/models/{name}", 5), ("/health", 1), ("/metrics", 1)),
]


@pytest.fixture(scope="module")
def short(opening, llama_folder):
    with opening(tg.load(llama_folder, threads=1, context=48), record=False) as opened:
        yield opened


@pytest.fixture(scope="module")
def schema(short):
    return schemathesis.openapi.from_dict(short.http.get(f"{short.url}/openapi.json").json())


def test_the_page_needs_nothing_from_elsewhere(short):
    page = short.http.get(f"{short.url}/docs").text
    files = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(files) == 4 and "//" not in "".join(files)
    assert [short.http.get(short.url + file).status_code for file in files] == [200] * 4


def test_the_document_is_valid_and_its_examples_work(short, schema):
    schema.validate()
    assert {path for path, _ in ROUTES} == set(schema.raw_schema["paths"])
    shapes = schema.raw_schema["components"]["schemas"]
    for path, name in (("/render", "ChatBody"), ("/v1/completions", "CompletionBody"), ("/tokenize", "TokenizeBody")):
        assert short.post(path, shapes[name]["example"])[0] == 200


@pytest.mark.parametrize(("path", "examples"), ROUTES)
def test_schemathesis_finds_no_server_error(short, schema, path, examples):
    (operation,) = schema[path].values()
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
    modes = (
        schemathesis.GenerationMode if operation.method.upper() == "POST" else [schemathesis.GenerationMode.POSITIVE]
    )
    for mode in modes:

        @settings(max_examples=max(1, examples // 2))
        @given(operation.as_strategy(generation_mode=mode))
        def check(case):
            case.call_and_validate(base_url=short.url, checks=checks)

        check()
