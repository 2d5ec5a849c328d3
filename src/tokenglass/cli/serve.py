import gc
import logging
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tokenglass.base.errors import InputError
from tokenglass.base.wording import counted, listed
from tokenglass.cli import options
from tokenglass.cli.terminal import tell

if TYPE_CHECKING:
    from tokenglass.server.catalog import Catalog

PREFIX_CACHE = 10**9
MODELS = Annotated[
    list[str] | None,
    Option("--model", "-m", metavar="MODEL", help="A chat model or an embedder, as for `run`. Repeatable."),
]
ServedChoice = tuple[options.ModelChoice, list[str | None]]  # the first model with the options, and all the models


def _served_choice(model: list[str] | None, **given: Any) -> ServedChoice:
    models: list[str | None] = [*dict.fromkeys(model)] if model else [None]
    for one in models:
        options.refuse_url(one)
    return options.ModelChoice(models[0], **given), models


def _size(flag: str, given: str | None) -> int | None:
    from tokenglass.runs.store.cap import parse_cap

    try:
        return None if given is None else parse_cap(given)
    except InputError:
        raise InputError(f"{flag} cannot be {given!r:.80}. Give a size of 1MB or more, such as 500MB or 2GB.") from None


def _prefix_cache(given: str | None) -> int:
    return 0 if given == "0" else _size("--prefix-cache", given) or PREFIX_CACHE


def _load_first(catalog: "Catalog") -> None:
    """Load models in the order given, for as long as they fit together. The others are loaded on demand."""
    from tokenglass.api.pool import Lease
    from tokenglass.server.served_model import context_of

    room = catalog.pool.budget or 0
    for offer in catalog.offers:
        if (room := room - offer.slot.size) < 0:
            tell(f"{offer.name} does not fit in memory beside the others, so the models will take turns.")
            return
        with Lease(catalog.pool) as lease:
            if (fitting := offer.use(lease).context) > (context_of(offer) or fitting):
                held = f"{context_of(offer):,} tokens{f' of {offer.name}' if catalog.offers[1:] else ''}"
                tell(f"The cache's limit holds {held}, so that is the context. Raise it with --cache-limit.")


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
    name: Annotated[
        list[str] | None,
        Option(help="What requests and responses call the model; one for each -m. [default: as loaded]"),
    ] = None,
    context: options.ContextOption = None,
    seed: Annotated[int | None, Option(help="For requests that send none. [default: a new one for each]")] = None,
    temperature: Annotated[float | None, Option(help="For requests that send none. [default: the model's]")] = None,
    think: options.ThinkOption = None,
    tags: options.TagOptions,
    memory_limit: Annotated[
        str | None, Option(metavar="SIZE", help="Memory for the server and all its models. [default: what is free]")
    ] = None,
    cache_limit: Annotated[
        str | None,
        Option(metavar="SIZE", help="Each model's keys and values. [default: a third of the memory, shared out]"),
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
    otel: Annotated[
        bool, Option("--otel", help="Send each run as a span to the collector that the OTEL_* variables name.")
    ] = False,
    otel_content: Annotated[bool, Option("--otel-content", help="The same, with its prompt and answer.")] = False,
    replicas: Annotated[int | None, Option(help="Serve this many copies of the model, through Ray Serve.")] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="The Ray cluster for --replicas. [default: one on this machine]")
    ] = None,
    upstream: Annotated[
        str | None, Option(metavar="URL", help="Load no model: pass requests on to this endpoint, and record them.")
    ] = None,
    key_env: options.KeyEnvOption = None,
    timeout: options.TimeoutOption = None,
    offline: options.OfflineOption = False,
    models: Annotated[ServedChoice, options.OptionGroup(options.LOADING | {"model": MODELS}, _served_choice)],
) -> None:
    """Serve OpenAI's, Anthropic's and Ollama's APIs. Each answer is a run that can be shown, replayed and explained.

    \b
    Example:
      tokenglass serve --port 8000
      curl localhost:8000/v1/chat/completions -d '{"messages": [{"role": "user", "content": "Hello"}]}'
    """
    choice, names = models
    if name and len(name) != len(names):
        raise InputError(
            f"There are {counted(len(names), 'model')} and {len(name)} of --name. Give one for each, or none."
        )
    if names[1:]:
        one = {
            "revision": choice.revision,
            "adapter": choice.adapter,
            "template": choice.template,
            "draft": choice.draft,
            "replicas": replicas,
        }
        options.refuse("is for one model, and -m was given several. Serve that model by itself.", **one)
    if upstream is None:
        options.refuse(
            "needs --upstream URL. Add that, or leave it out.", key_env=key_env, timeout=timeout, offline=offline
        )
    else:
        local = {"name": name, "context": context, "cache_limit": cache_limit, "prefix_cache": prefix_cache}
        local |= {"memory_limit": memory_limit, "think" if think else "no_think": think is not None}
        options.refuse("is for a local model, and --upstream loads none. Leave one out.", **asdict(choice), **local)
        options.refuse("copies a local model, and --upstream loads none. Leave one out.", replicas=replicas)
    if replicas is None:
        options.refuse("needs --replicas N. Add that, or leave it out.", ray=ray)
    else:
        options.refuse(
            "cannot be kept with --replicas, where Ray holds the connections. Leave one out.",
            client_timeout=client_timeout,
        )
        options.refuse("cannot be shared out among --replicas. Use --cache-limit.", memory_limit=memory_limit)

    from tokenglass.sampling.settings import checked
    from tokenglass.server.options import Options

    chosen = Options(
        host=host,
        api_key=api_key,
        allowed_hosts=tuple(allow_host or ()),
        allowed_origins=tuple(allow_origin or ()),
        record=not no_record,
        name=name[0] if name else None,
        max_queue=max_queue,
        drain_seconds=drain_seconds,
        client_timeout=Options.client_timeout if client_timeout is None else client_timeout,
        tags=tags or {},
        defaults=checked({"seed": seed, "temperature": temperature}),
        think=think,
        otel=otel,
        otel_content=otel_content,
    )

    if replicas is not None:
        from tokenglass.cluster.replicas import serve_replicas
        from tokenglass.kernels.machine import available_memory

        loading = {"model": choice.model, **choice.local, "context": context}
        limit = _size("--cache-limit", cache_limit) or available_memory() // (3 * max(1, replicas))
        loading |= {"cache_limit_bytes": limit, "prefix_cache_bytes": _prefix_cache(prefix_cache)}
        serve_replicas(chosen, port, replicas, ray or "local", loading, lambda url: tell(f"Serving at {url}/v1"))
        return

    from tokenglass.inspector.app import with_inspector
    from tokenglass.server import running
    from tokenglass.server.app import create_app
    from tokenglass.server.catalog import plan_catalog
    from tokenglass.server.log import log

    with running.listen(host, port) as listener:  # before loading, which is slow
        # Each connection leaves cycles. Python collects old ones only once they are a quarter of all that it tracks.
        # What is frozen is never collected, so this comes before any model, which may have to go.
        gc.freeze()
        gc.set_threshold(700)
        if upstream is None:
            memory = _size("--memory-limit", memory_limit)
            caches = _size("--cache-limit", cache_limit), _prefix_cache(prefix_cache)
            catalog = plan_catalog(names, name or (), choice.local | {"context": context}, memory, *caches)
            application, served = with_inspector(create_app(catalog, chosen)), listed([o.name for o in catalog.offers])
            _load_first(catalog)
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
        running.serve(application, listener, ready)
