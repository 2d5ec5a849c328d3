import gc
import logging
from dataclasses import asdict
from typing import Annotated

from typer import Option

from tokenglass.base.errors import InputError
from tokenglass.cli import options
from tokenglass.cli.terminal import tell

PREFIX_CACHE = 10**9


def _size(flag: str, given: str) -> int:
    from tokenglass.runs.store.cap import parse_cap

    try:
        return parse_cap(given)
    except InputError:
        raise InputError(f"{flag} cannot be {given!r:.80}. Give a size of 1MB or more, such as 500MB or 2GB.") from None


def _caches(limit: str | None, prefix_cache: str | None, copies: int = 1) -> dict[str, int]:
    """Return the cache sizes, as arguments for `load`."""
    from tokenglass.kernels.machine import available_memory

    most = available_memory() // (3 * copies) if limit is None else _size("--cache-limit", limit)
    idle = PREFIX_CACHE if prefix_cache is None else 0 if prefix_cache == "0" else _size("--prefix-cache", prefix_cache)
    return {"cache_limit_bytes": most, "prefix_cache_bytes": idle}


def main(
    *,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any that is free.")] = 8000,
    api_key: Annotated[
        str | None,
        Option(envvar="TOKENGLASS_API_KEY", show_envvar=True, metavar="KEY", help="Clients must send this key."),
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Answer to this name too, as behind a proxy. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="Let web pages of this origin call the server. Repeatable.")
    ] = None,
    name: Annotated[str | None, Option(help="What responses call the model. [default: as loaded]")] = None,
    context: options.ContextOption = None,
    seed: Annotated[int | None, Option(help="For requests that send none. [default: a new one for each]")] = None,
    temperature: Annotated[float | None, Option(help="For requests that send none. [default: the model's]")] = None,
    tags: options.TagOptions,
    cache_limit: Annotated[
        str | None, Option(metavar="SIZE", help="Memory for all keys and values. [default: a third of what is free]")
    ] = None,
    prefix_cache: Annotated[
        str | None, Option(metavar="SIZE", help="How much of that keeps finished prompts; 0 is none. [default: 1GB]")
    ] = None,
    max_queue: Annotated[int, Option(help="Answers being written or waiting; more get a 429.")] = 256,
    drain_seconds: Annotated[int, Option(help="How long answers may go on after SIGTERM or Ctrl-C.")] = 30,
    client_timeout: Annotated[
        int | None, Option(metavar="SECONDS", help="Drop a client that stops sending or reading. [default: 60]")
    ] = None,
    no_record: Annotated[bool, Option("--no-record", help="Keep the runs out of the store.")] = False,
    replicas: Annotated[int | None, Option(help="Serve this many copies of the model, through Ray Serve.")] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="The Ray cluster for --replicas. [default: one on this machine]")
    ] = None,
    upstream: Annotated[
        str | None, Option(metavar="URL", help="Load no model: pass /v1 on to this endpoint, and record it.")
    ] = None,
    key_env: options.KeyEnvOption = None,
    timeout: options.TimeoutOption = None,
    offline: options.OfflineOption = False,
    choice: options.ModelOptions,
) -> None:
    """Serve OpenAI's API. Each request becomes a run that can be shown, replayed and explained.

    \b
    Example:
      tokenglass serve --port 8000
      curl localhost:8000/v1/chat/completions -d '{"messages": [{"role": "user", "content": "Hello"}]}'
    """
    if upstream is None:
        options.refuse(
            "needs --upstream URL. Add that, or leave it out.", key_env=key_env, timeout=timeout, offline=offline
        )
    else:
        local = {"name": name, "context": context, "cache_limit": cache_limit, "prefix_cache": prefix_cache}
        options.refuse("is for a local model, and --upstream loads none. Leave one out.", **asdict(choice), **local)
        options.refuse("copies a local model, and --upstream loads none. Leave one out.", replicas=replicas)
    if replicas is None:
        options.refuse("needs --replicas N. Add that, or leave it out.", ray=ray)
    else:
        options.refuse(
            "cannot be kept with --replicas, where Ray holds the connections. Leave one out.",
            client_timeout=client_timeout,
        )

    from tokenglass.sampling.settings import checked
    from tokenglass.server.options import Options

    chosen = Options(
        host=host,
        api_key=api_key,
        allowed_hosts=tuple(allow_host or ()),
        allowed_origins=tuple(allow_origin or ()),
        record=not no_record,
        name=name,
        max_queue=max_queue,
        drain_seconds=drain_seconds,
        client_timeout=Options.client_timeout if client_timeout is None else client_timeout,
        tags=tags or {},
        defaults=checked({"seed": seed, "temperature": temperature}),
    )

    if replicas is not None:
        from tokenglass.cluster.replicas import serve_replicas

        loading = {"model": choice.model, **choice.local, "context": context}
        loading |= _caches(cache_limit, prefix_cache, max(1, replicas))
        serve_replicas(chosen, port, replicas, ray or "local", loading, lambda url: tell(f"Serving at {url}/v1"))
        return

    from tokenglass.inspector.app import with_inspector
    from tokenglass.server import running
    from tokenglass.server.app import create_app
    from tokenglass.server.log import log

    with running.listen(host, port) as listener:  # before loading, which is slow
        if upstream is None:
            model = choice.load(context=context, **_caches(cache_limit, prefix_cache))
            application, served = with_inspector(create_app(model, chosen)), name or model.identity.name
            if (fitting := application.state.served.context) < model.context:
                tell(
                    f"The cache's limit holds {fitting:,} tokens, so that is the context. Raise it with --cache-limit."
                )
        else:
            from tokenglass.remote.endpoint import endpoint_at
            from tokenglass.server.proxy.router import upstream_router

            router = upstream_router(upstream, key_env=key_env, timeout=timeout, offline=offline)
            application = with_inspector(create_app(None, chosen, routers=[router]))
            served = ("the recorded replies of " if offline else "") + endpoint_at(upstream, lend=False).name

        def ready(url: str) -> None:
            tell(f"Serving {served} at {url}/v1")
            tell(f"The inspector is at {url}/ and the routes are listed at {url}/docs")

        log.setLevel(logging.INFO)
        # Each connection leaves cycles. Python collects old ones only once they are a quarter of all that it tracks.
        gc.freeze()
        gc.set_threshold(700)
        running.serve(application, listener, ready)
