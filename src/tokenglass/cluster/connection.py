"""Joining a Ray cluster, or starting one that stays on this machine."""

import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tokenglass.base.addresses import is_loopback
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.base.validate import invalid, whole

LOCAL = "local"
ADDRESS = re.compile(r"local|auto|(?P<host>[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5})")
MOST_COPIES = 1024
OBJECT_STORE_BYTES = 256 << 20  # runs pass through it, and are taken out at once
QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on Linux too, this is Ray's switch for loopback


def import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise InputError("This needs Ray. In tokenglass's checkout, run `pip install '.[ray]'`.") from None
    return ray


def _require_listener(host: str, port: int) -> None:
    """Fail at once if nothing listens, where Ray would try for minutes."""
    try:
        socket.create_connection((host.strip("[]"), port), timeout=10).close()
    except (OSError, OverflowError, UnicodeError) as error:
        raise InputError(f"No Ray cluster answers at {host}:{port} ({error}). Check the address.") from None


@contextmanager
def cluster(address: str = LOCAL, cpus: int | None = None) -> Iterator[Any]:
    """Connect, and yield the `ray` module. An existing connection is used and left running.

    Left to itself, Ray aims a socket at a public DNS server to learn its address, listens on every interface, and asks
    the clouds' metadata services where it is, even with usage statistics and the dashboard off. A local cluster does
    none of that. Ray has no switch for the last, so the process that asks, its API server, is never started.
    """
    if not isinstance(address, str) or not (parts := ADDRESS.fullmatch(address)):
        raise invalid("A Ray address", address, "local, auto, or the head's HOST:PORT")
    if parts["host"]:
        _require_listener(parts["host"], int(parts["port"]))
    ray = import_ray()
    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, QUIET))
        if address == LOCAL or is_loopback(parts["host"] or ""):
            stack.enter_context(patch.dict(os.environ, ON_LOOPBACK))
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))  # read at import
        own: dict[str, Any] = {}
        if address == LOCAL:
            stack.enter_context(patch("ray._private.node.Node.start_api_server"))
            own = {"num_cpus": cpus, "include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
            own |= {"num_gpus": 0, "resources": {"TPU": 0}}  # a TPU that is found is looked up in the metadata
        stack.callback(ray.shutdown)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"Ray cannot be used at {address} ({error!s:.300}). Check the cluster.") from None
        yield ray


def shared_options(loading: dict[str, Any]) -> dict[str, Any]:
    """Make `load`'s arguments independent of the working folder and TOKENGLASS_MODEL."""
    from tokenglass.api.names import model_name

    given: dict[str, Any] = {"threads": None} | loading | {"name": model_name(loading.get("model"))}
    given.pop("model", None)
    for key in ("name", "adapter", "template"):
        if given.get(key) and os.path.lexists(path := Path(given[key]).expanduser()):
            given[key] = str(path.absolute())
    return given


def local_cpus(copies: int, threads: int | None) -> int:
    """Return the CPUs that a local cluster must claim to fit so many copies of a model."""
    from tokenglass.kernels.machine import default_threads

    whole("The number of workers or replicas", copies, 1, MOST_COPIES)
    return copies * (max(1, default_threads() // copies) if threads is None else whole("threads", threads, 1, 1024))


def threads_each(ray: Any, copies: int, threads: int | None) -> int:
    """Return `threads`, or else the most with which all the copies fit the cluster."""
    sizes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
    fitting = (each for each in range(max(sizes), 0, -1) if sum(size // each for size in sizes) >= copies)
    threads = threads or next(fitting, 1)
    if (room := sum(size // threads for size in sizes)) < copies:
        announce(f"The cluster has CPUs for {room} of the {copies} copies of the model. The rest wait for more.")
    return threads
