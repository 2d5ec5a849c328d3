"""`tokenglass show --web` and `--html`."""

import os
import threading
import webbrowser
from pathlib import Path

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.base.files import write_whole
from tokenglass.base.validate import index, whole
from tokenglass.cli.terminal import progress_bar, tell


def write_page(refs: list[str], path: Path, force: bool, model: str | None, threads: int | None) -> None:
    from tokenglass.inspector.export import export
    from tokenglass.inspector.records import why_data

    if os.path.lexists(path) and not force:
        raise InputError(f"{path} exists. Give another name, or --force to overwrite it.")
    if not path.absolute().parent.is_dir():
        raise InputError(f"{path} cannot be written. Give a file in a folder that exists.")
    runs, explained = [tg.open_run(ref) for ref in refs], None
    if len(runs) == 2:
        with progress_bar("Experiments") as bar:
            found = tg.why(*runs, model=model, threads=threads, progress=bar)
        explained = why_data(found, runs)
    page = export(runs, explained).encode()
    try:
        write_whole(path, page)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error.strerror}). Check its space and permissions.") from None
    tell(
        f"Wrote {path}. It holds the whole record: every message and document, file paths, and text that was left out."
    )


def open_page(
    refs: list[str], step: int | None, layer: int | None, model: str | None, threads: int | None, port: int
) -> None:
    """Serve the inspector and open it. The model loads once the page needs it, and a run file is not imported."""
    from tokenglass.api.pool import Slot
    from tokenglass.api.recorded_model import load_for, model_for
    from tokenglass.inspector.app import with_inspector
    from tokenglass.inspector.state import InspectorState
    from tokenglass.server.app import create_app
    from tokenglass.server.catalog import Catalog
    from tokenglass.server.running import listen, serve

    catalog = Catalog(loading={"threads": threads})
    runs, inspector = [tg.open_run(ref) for ref in refs], InspectorState(catalog, tg.Store())
    view = f"why/{runs[0].id}/{runs[1].id}" if runs[1:] else f"runs/{runs[0].id}"
    if step is not None or layer is not None:
        view += f"/steps/{index('step', step or 0, len(runs[0].steps))}"
        view += "" if layer is None else f"?layer={whole('layer', layer, 0, 1023)}"
    if len({run.id for run in runs}) < len(runs) and runs[0] != runs[1]:
        raise InputError(f"Two different runs have the id {runs[0].id}. Compare them with `tokenglass why`.")
    for run in runs:
        if not inspector.is_stored(run):
            inspector.hold(run)
    with listen("127.0.0.1", port) as listener:
        if model is not None:
            load = load_for if runs[1:] else model_for  # of two runs, it need be the model of one alone
            given = load(runs[0], model, threads=threads)
            catalog.pool.add(Slot(given.identity.name, 0, None, given))
        app = with_inspector(create_app(None, store=inspector.store))
        app.state.inspector = inspector

        def ready(url: str) -> None:
            print(link := f"{url}/#/{view}", flush=True)
            tell("Serving the inspector. Ctrl-C ends it.")
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()  # some browsers do not return

        serve(app, listener, ready)
