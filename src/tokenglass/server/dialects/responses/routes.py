"""/v1/responses"""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from tokenglass.base.errors import InputError
from tokenglass.runs.record import Run
from tokenglass.server.active_request import ActiveRequest, in_thread
from tokenglass.server.body import json_response, parse_body
from tokenglass.server.dialects.responses.items import stored_response
from tokenglass.server.dialects.responses.requests import ResponsesBody, as_chat
from tokenglass.server.dialects.responses.writer import ResponseWriter
from tokenglass.server.errors import ApiError
from tokenglass.server.generation.handler import generation_response
from tokenglass.server.generation.plan import ResponsePlan
from tokenglass.server.generation.translation import Translation, counted_response
from tokenglass.server.generation.unsupported import unsupported
from tokenglass.server.openapi import described
from tokenglass.server.remarks import remarks, run_headers
from tokenglass.server.served_model import ServedModelsOf
from tokenglass.server.service import Service, ServiceOf

router = APIRouter(tags=["OpenAI"])


@router.post("/v1/responses", **described(ResponsesBody, dict[str, Any], streams=True))
async def create_response(request: Request, models: ServedModelsOf) -> Response:
    """Answer an input with a list of items. The response's id is `resp_` and that of its run."""
    data = await request.body()

    def planner(active: ActiveRequest) -> ResponsePlan:
        form = as_chat(body := parse_body(ResponsesBody, data), models.service.stored_run)
        return Translation(models, active, form).plan(partial(ResponseWriter, body))

    return generation_response(models.service, data, planner)


@router.post("/v1/responses/input_tokens", **described(ResponsesBody, dict[str, Any]))
async def count_input_tokens(request: Request, models: ServedModelsOf) -> Response:
    """Count the tokens of the prompt that this request would give the model, even if it is too long."""

    def work(data: bytes, active: ActiveRequest) -> Response:
        form = as_chat(parse_body(ResponsesBody, data), models.service.stored_run)
        return counted_response(Translation(models, active, form, answering=False), object="response.input_tokens")

    return await in_thread(models.service, request, work)


def _found(service: Service, name: str) -> Run:
    try:
        return service.stored_run(name)
    except InputError as error:
        raise ApiError(404, str(error), "response_not_found") from None


@router.get("/v1/responses/{name}", **described(None, dict[str, Any]))
def retrieve_response(name: str, request: Request, service: ServiceOf) -> Response:
    """A response, made again from its run. It has no logprobs; `tokenglass show` has them all."""
    if request.query_params.get("stream", "").lower() == "true":
        raise unsupported("stream", "A stored response comes whole: leave it out")
    run, ignored = _found(service, name), [key for key in request.query_params if key != "stream"]
    response = json_response(stored_response(run) | {"tokenglass": remarks(run.notices, run.prompt.left_out)}, ignored)
    response.headers.update(run_headers(run.id))
    return response


@router.delete("/v1/responses/{name}", **described(None, dict[str, Any]))
def delete_response(name: str, service: ServiceOf) -> dict[str, Any]:
    """Erase a response's run from the store. Later responses that quote it keep their copy of its text."""
    service.store.delete(_found(service, name).id)
    return {"id": name, "object": "response", "deleted": True}
