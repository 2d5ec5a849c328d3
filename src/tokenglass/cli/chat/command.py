import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import tokenglass as tg
from tokenglass.base.errors import InputError
from tokenglass.cli import options
from tokenglass.cli.erasing import KeepRunsOption


def _open(
    choice: options.ModelChoice, resume: str | None, name: str | None, record: bool, given: dict[str, Any]
) -> "tg.Conversation":
    from tokenglass.chat.resuming import model_of
    from tokenglass.chat.saved import find_conversation, fresh_name, read_conversation

    loading: dict[str, Any] = {"context": given.get("context"), "record": record}
    if resume is None:
        name = (name or fresh_name()) if record else None
        return tg.Conversation(choice.open(**loading), name=name, notes=given.pop("notes", True), **given)
    saved = read_conversation(find_conversation(resume).stem)
    if saved.endpoint and choice.endpoint:
        choice = replace(choice, model=choice.model or saved.model)
    if choice.model or any(choice.remote.values()):
        model = choice.open(**loading)
    else:
        model = model_of(saved, **choice.local, **loading)
    conversation = tg.Conversation.resume(saved.name, model, **given)
    if name:
        conversation.save(name)
    return conversation


def main(
    *,
    system: options.SystemOption = None,
    think: options.ThinkOption = None,
    doc: options.DocOption = None,
    embedder: options.EmbedderOption = None,
    tools: Annotated[Path | None, Option(metavar="FILE.py", help="Run this file; its functions become tools.")] = None,
    max_steps: Annotated[int | None, Option(help="The most rounds of tool calls in one turn. [default: 8]")] = None,
    notes: Annotated[bool | None, Option("--notes/--no-notes", help="Send relevant notes. [default: yes]")] = None,
    overflow: Annotated[
        str | None, Option(metavar="POLICY", help="When the window is full: error, trim or summarise. [default: trim]")
    ] = None,
    reserve: Annotated[
        int | None, Option(help="Tokens kept free for the reply. [default: --max-tokens, or up to 1,024]")
    ] = None,
    name: Annotated[str | None, Option(help="Save the conversation under this name. [default: the date]")] = None,
    resume: Annotated[
        str | None, Option("--resume", "-r", metavar="NAME", help="Go on with one, or with last.")
    ] = None,
    listing: Annotated[bool, Option("--list", help="List the saved conversations.")] = False,
    delete: Annotated[str | None, Option(metavar="NAME", help="Delete one, and offer to erase its runs.")] = None,
    yes: Annotated[bool, Option("--yes", help="Run tools, or with --delete erase runs, without asking.")] = False,
    keep_runs: KeepRunsOption = False,
    tags: options.TagOptions,
    no_record: Annotated[bool, Option("--no-record", help="Save neither the conversation nor its runs.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON: in a chat, each run's file on a line.")] = False,
    settings: options.GenerationOptions,
    choice: options.AnyModelOptions,
) -> None:
    """Hold a conversation, and see all that is sent.

    Type /help in the chat for its commands. From a pipe, each line is a turn.

    \b
    Example:
      tokenglass chat --doc handbook/ --name travel
      tokenglass chat --resume travel
      tokenglass chat --tools examples/tides.py -m HuggingFaceTB/SmolLM2-1.7B-Instruct
    """
    given = {"system": system, "think": think, "notes": notes, "overflow": overflow, "reserve": reserve} | settings
    if listing or delete is not None:
        from tokenglass.cli.chat.saved import delete_one, list_all

        others = given | asdict(choice) | {"doc": doc, "tools": tools, "max_steps": max_steps, "name": name}
        others |= {"embedder": embedder, "resume": resume, "no_record": no_record, "tag": tags}
        others |= {"no_think": think is False}
        if delete is None:
            options.refuse("has no effect with --list. Leave it out.", **others, yes=yes, keep_runs=keep_runs)
            return list_all(as_json)
        options.refuse("has no effect with --delete. Leave it out.", **others, list=listing)
        return delete_one(delete, yes, keep_runs, as_json)
    options.refuse("has no effect with a chat. Leave it out.", keep_runs=keep_runs)
    if tools is None:
        options.refuse("has no effect with no --tools. Leave it out.", max_steps=max_steps)
    elif not yes and not sys.stdin.isatty():
        raise InputError("The chat asks before it runs a tool, and there is no terminal to ask on. Add --yes.")
    if no_record:
        options.refuse("has no effect with --no-record. Leave it out.", name=name, resume=resume)

    from tokenglass.chat.saved import require_free
    from tokenglass.cli.chat.session import run_chat
    from tokenglass.prompt.budget import policy_named

    policy_named(overflow or "trim")  # what can be refused is refused before the model loads
    tg.read_documents([path for path in doc or () if not path or Path(path).is_file() or not Path(path).exists()])
    if name is not None and name != resume:
        require_free(name)
    given |= {"documents": doc, "tags": tags}
    if tools:
        limit: dict[str, Any] = {} if max_steps is None else {"max_steps": max_steps}
        given["tools"] = tg.Toolbox.from_file(tools, **limit)
    given = {key: value for key, value in given.items() if value is not None}
    if embedder is not None:  # an empty name takes a resumed conversation back to words
        given["embedder"] = tg.load_embedder(embedder, threads=choice.threads) if embedder else None
    return run_chat(_open(choice, resume, name, not no_record, given), ask=not yes, as_json=as_json)
