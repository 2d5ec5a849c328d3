"""Several copies of the server behind one address, through Ray Serve. Their runs go to one store."""

import logging
import random
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import Any, cast

from fastapi import FastAPI
from starlette.types import ASGIApp

from tokenglass.api.loading import load
from tokenglass.base.addresses import is_loopback
from tokenglass.base.errors import InputError, TokenglassError
from tokenglass.base.notices import announce
from tokenglass.base.wording import counted
from tokenglass.cluster.connection import LOCAL, cluster, local_cpus, shared_options, threads_each
from tokenglass.evals.jobs import LocalRunner, ModelSummary
from tokenglass.inspector.app import with_inspector
from tokenglass.runs.record import Run
from tokenglass.runs.store import Store
from tokenglass.runs.store.batch_writer import keep_together
from tokenglass.server.app import create_app
from tokenglass.server.guard import adding_headers
from tokenglass.server.options import Options
from tokenglass.server.running import listen, url_of

NAME = "tokenglass"
UNREACHABLE = "The machine that holds the store cannot be reached. Start the server again."
UNASSIGNED_PORTS = range(20_000, 32_768)  # above those of Ray's workers, and below those that systems hand out


class StoreActor:
    """The one process that opens the store, on the machine that started the deployment."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._model: ModelSummary | None = None
        self._fault: str | None = None

    def fault(self, message: str | None = None) -> str | None:
        """Keep or return why a replica could not start. Ray Serve says only that it did not."""
        self._fault = message or self._fault
        return self._fault

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return getattr(self._store, method)(*arguments, **options)
        except TokenglassError as error:
            return error

    def keep_together(self, runs: Sequence[Run]) -> list[bool]:
        return keep_together(self._store, runs)

    def agrees(self, model: ModelSummary) -> bool:
        """Whether a replica's model is that of the others."""
        self._model = self._model or model
        return model == self._model


class _RemoteStore:
    """A replica's store, which forwards each call to the `StoreActor`."""

    def __init__(self, ray: Any, actor: Any, store: Store) -> None:
        self._ray, self._actor, self.path = ray, actor, store.path

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            reply = self._ray.get(self._actor.call.remote(method, *arguments, **options))
        except self._ray.exceptions.RayError:
            reply = TokenglassError(UNREACHABLE)
        if isinstance(reply, TokenglassError):
            raise reply
        return reply

    def keep(self, run: Run, *, experiment: bool = False) -> bool:
        try:
            return bool(self._call("keep", run, experiment=experiment))
        except TokenglassError as error:
            announce(f"The run was not recorded. {error}")
            return False

    def keep_together(self, runs: Sequence[Run]) -> list[bool]:
        try:
            return list(self._ray.get(self._actor.keep_together.remote(runs)))
        except self._ray.exceptions.RayError:
            announce(f"{counted(len(runs), 'run')} could not be recorded. {UNREACHABLE}")
            return [False] * len(runs)


def _with_name(app: ASGIApp, replica: str) -> ASGIApp:
    return lambda scope, receive, send: app(scope, receive, adding_headers(send, {"X-Replica": replica}))


def _keep_to_loopback(ray: Any) -> None:
    """On a loopback node, bind the replica's own port there. Ray Serve would use every interface."""
    from ray.serve._private import replica

    if is_loopback(host := ray.util.get_node_ip_address()):
        add_port, address = replica.add_port_to_grpc_server, f"[{host}]:0" if ":" in host else f"{host}:0"
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


def _replica(actor: Any, store: Store, options: Options, loading: dict[str, Any]) -> FastAPI:
    import ray
    from ray import serve

    _keep_to_loopback(ray)
    try:
        model = load(**loading)
        if not ray.get(actor.agrees.remote(LocalRunner(model).describe())):
            raise InputError(f"They hold different files under the name {model.identity.name}. Give all the same.")
    except TokenglassError as error:
        ray.get(actor.fault.remote(str(error)))
        raise
    remote = _RemoteStore(ray, actor, store)
    app = with_inspector(create_app(model, options, store=cast(Store, remote), keep=remote.keep_together))
    app.add_middleware(_with_name, serve.get_replica_context().replica_id.unique_id)
    return app


def _free_port(host: str, port: int) -> tuple[str, int]:
    """Return a free port's URL and number. One that the system chose, it would choose again for Ray."""
    *spares, last = [port] if port else random.sample(UNASSIGNED_PORTS, 20)
    for spare in spares:
        with suppress(InputError):
            return _free_port(host, spare)
    with listen(host, last) as probe:
        return url_of(probe), last


@contextmanager
def deployed(options: Options, port: int, replicas: int, address: str, loading: dict[str, Any]) -> Iterator[str]:
    """Deploy the replicas and yield their URL. `loading` holds `load`'s arguments, the name under `model`."""
    loading, store = shared_options(loading), Store()
    url, port = _free_port(options.host, port)
    with cluster(address, local_cpus(replicas, loading["threads"])) as ray:
        from ray import serve
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        if serve.status().proxies:  # its address would be used, whatever the guard was told
            raise InputError("Ray Serve is running on this cluster already. Shut it down, or use another cluster.")
        loading["threads"] = threads_each(ray, replicas, loading["threads"])
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(StoreActor).options(num_cpus=0, max_restarts=-1, scheduling_strategy=here).remote(store)

        def replica() -> FastAPI:
            return _replica(actor, store, options, loading)

        deployment = serve.deployment(
            serve.ingress(replica)(),
            name=NAME,
            num_replicas=replicas,
            max_ongoing_requests=2 * options.max_queue,  # Ray's own 5 would starve the batch; a full queue says 429
            max_constructor_retry_count=1,
            graceful_shutdown_timeout_s=options.drain_seconds,
            ray_actor_options={"num_cpus": loading["threads"]},
        )
        quiet = {"log_level": "ERROR", "enable_access_log": False}
        try:
            try:
                serve.start("HeadOnly", {"host": options.host, "port": port}, logging_config=quiet)
                serve.run(deployment.bind(), name=NAME, logging_config=quiet)
            except (RuntimeError, TimeoutError, ray.exceptions.RayError) as error:
                cause = ray.get(actor.fault.remote()) or str(error).strip().rpartition("\n")[2]
                raise InputError(f"The replicas did not start. {cause}") from None
            yield url
        finally:
            serve.shutdown()
            ray.kill(actor)


def serve_replicas(
    options: Options,
    port: int,
    replicas: int,
    address: str = LOCAL,
    loading: dict[str, Any] | None = None,
    ready: Callable[[str], object] = lambda url: None,
) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests under way."""
    # Ray prints the ends of its own processes, at a shutdown too, as if they were output.
    with redirect_stdout(sys.stderr), deployed(options, port, replicas, address, loading or {}) as url:
        stopping = threading.Event()
        signals = signal.SIGINT, signal.SIGTERM
        before = {number: signal.signal(number, lambda *_: stopping.set()) for number in signals}
        try:
            ready(url)
            while not stopping.wait(0.2):  # Windows delivers no signal to a wait without end
                pass
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
