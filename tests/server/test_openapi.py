import re

import pytest
import schemathesis
from embedders import encoder
from hypothesis import given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from tokenglass.server.catalog import plan_catalog

ROUTES = [
    *(("/v1/chat/completions", 60), ("/v1/completions", 60), ("/render", 15), ("/tokenize", 10), ("/detokenize", 10)),
    *(("/v1/responses", 60), ("/v1/responses/input_tokens", 10), ("/v1/responses/{name}", 5), ("/v1/embeddings", 30)),
    *(("/v1/messages", 60), ("/v1/messages/count_tokens", 10)),
    *(("/api/chat", 60), ("/api/generate", 40), ("/api/embed", 20), ("/api/embeddings", 10)),
    *(("/api/show", 5), ("/api/pull", 5), ("/api/tags", 1), ("/api/ps", 1), ("/api/version", 1)),
    *(("/v1/models", 1), ("/v1/models/{name}", 5), ("/health", 1), ("/metrics", 1)),
]


@pytest.fixture(scope="module")
def short(opening, llama_folder, tmp_path_factory):
    models = [str(llama_folder), str(encoder(tmp_path_factory.mktemp("embedder")))]
    with opening(plan_catalog(models, (), {"threads": 1, "context": 48}, None, None, 0), record=False) as opened:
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
    shapes, tried = schema.raw_schema["components"]["schemas"], []
    for path, methods in schema.raw_schema["paths"].items():
        if body := methods.get("post", {}).get("requestBody"):
            shape = shapes[body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]]
            if "example" in shape:
                tried.append(short.http.post(short.url + path, json=shape["example"]).status_code)
    assert len(tried) >= 12 and set(tried) == {200}


@pytest.mark.parametrize(("path", "examples"), ROUTES)
def test_schemathesis_finds_no_server_error(short, schema, path, examples):
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
    for method, operation in schema[path].items():
        for mode in schemathesis.GenerationMode if method == "post" else [schemathesis.GenerationMode.POSITIVE]:

            @settings(max_examples=max(1, examples // 2))
            @given(operation.as_strategy(generation_mode=mode))
            def check(case):
                case.call_and_validate(base_url=short.url, checks=checks)

            check()
