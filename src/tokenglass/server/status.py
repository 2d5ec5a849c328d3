"""/health and /metrics"""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tokenglass.server.service import ServiceOf, shutting_down

router = APIRouter(tags=["operation"])


@router.get("/health")
async def health(service: ServiceOf) -> dict[str, str]:
    """200 while the server takes requests. It needs no key."""
    if service.draining:
        raise shutting_down()
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: ServiceOf) -> Response:
    """Counts and times in Prometheus's text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
