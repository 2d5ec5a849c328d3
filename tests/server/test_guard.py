import re

import openai
import pytest

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.server.options import Options

PAGE = "http://localhost:3000"


@pytest.fixture(scope="module")
def locked(opening, llama_folder):
    options = {"api_key": "sesame", "allowed_hosts": ("Models.example.org",), "allowed_origins": (PAGE,)}
    with opening(tg.load(llama_folder, threads=1), **options) as opened:
        yield opened


def status(site, path="/v1/models", method="GET", **headers):
    return site.http.request(
        method, site.url + path, headers={k.replace("_", "-"): v for k, v in headers.items()}
    ).status_code


def test_a_page_cannot_reach_the_server_under_its_own_name(site):
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:8000", "[::1]:8000"):
        assert status(site, host=host) == 200
    for host in ("example.org", "127.0.0.1.example.org", "localhost.example.org:80", "localhost:80@example.org", ""):
        assert status(site, host=host) == status(site, "/health", host=host) == 403


def test_a_page_of_another_origin_is_refused(site):
    assert status(site, origin=site.url, sec_fetch_site="same-origin") == 200
    for origin in ("https://example.org", "null", "http://127.0.0.1:1", PAGE):
        assert status(site, origin=origin) == status(site, "/v1/completions", "POST", origin=origin) == 403
        assert status(site, method="OPTIONS", origin=origin, access_control_request_method="GET") == 403
    assert status(site, sec_fetch_site="cross-site") == status(site, sec_fetch_site="same-site") == 403
    assert status(site, "/docs", sec_fetch_site="cross-site") == 200  # a link may be followed


def test_hosts_and_origins_can_be_allowed(locked):
    key = {"authorization": "Bearer sesame"}
    assert status(locked, host="models.example.org:443", **key) == 200
    assert status(locked, host="example.org", **key) == status(locked, origin="https://example.org", **key) == 403
    asking = {
        "origin": PAGE,
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    for response in (
        locked.http.options(f"{locked.url}/v1/completions", headers=asking),
        locked.http.get(f"{locked.url}/v1/models", headers={"origin": PAGE, **key}),
    ):
        assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, PAGE)


def test_the_key_guards_every_route_that_holds_data(locked):
    paths = locked.http.get(f"{locked.url}/openapi.json").json()["paths"]
    routes = [(re.sub("{.*?}", "x", path), method) for path, methods in paths.items() for method in methods]
    assert len(routes) >= 9
    for path, method in (*routes, ("/inspector/runs", "get"), ("/a/route/to/come", "get"), ("/", "post")):
        for given in ("", "Bearer", "Bearer sesam", "Basic sesame", "Bearer sésame".encode()):
            assert status(locked, path, method, authorization=given) == (200 if path == "/health" else 401)
        assert status(locked, path, method, authorization="bearer sesame") != 401
    assert locked.chat("Hi", max_tokens=1).usage.completion_tokens == 1
    with pytest.raises(openai.AuthenticationError):
        locked.client.with_options(api_key="wrong").models.list()


def test_with_a_key_a_server_for_the_network_answers_to_any_name(serving):
    site = serving(None, host="0.0.0.0", api_key="sesame")  # the options say so; the socket is on loopback
    assert status(site, "/metrics", host="desk.example.org", authorization="Bearer sesame") == 200
    assert status(site, "/metrics", host="desk.example.org") == 401
    named = serving(None, host="0.0.0.0", api_key="sesame", allowed_hosts=("desk",))
    assert [status(named, "/health", host=host) for host in ("desk", "other")] == [200, 403]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"host": "0.0.0.0"}, "TOKENGLASS_API_KEY"),
        ({"host": "::"}, "TOKENGLASS_API_KEY"),
        ({"host": ""}, "TOKENGLASS_API_KEY"),
        ({"api_key": ""}, "empty"),
        ({"allowed_origins": ("*",)}, "scheme"),
        ({"allowed_origins": (PAGE + "/",)}, "slash"),
        ({"allowed_hosts": ("example.org:80",)}, "bare name"),
        ({"max_queue": 0}, "--max-queue"),
    ],
)
def test_unsafe_or_useless_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        Options(**options)
