"""What the chat shows. Answers go to stdout, and all else to stderr."""

import sys
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter, countOf

from rich.console import Group, RenderableType
from rich.text import Text

from tokenglass.base.wording import counted
from tokenglass.chat.meter import Meter
from tokenglass.chat.turn import Event
from tokenglass.cli.terminal import write_answer
from tokenglass.display import drawing
from tokenglass.display.phrases import quoted
from tokenglass.display.report import console
from tokenglass.display.tables import grid
from tokenglass.explain.why.unsent import describe_left_out
from tokenglass.prompt.fitting import tokens_by_source
from tokenglass.runs.file import to_json
from tokenglass.runs.record import Reply, Run
from tokenglass.text.visible import harmless, visible_passage

NATURAL_ENDS = ("end_token", "grammar_end")
LONGEST_RESULT = 400  # characters that are shown; /context has the rest


def aside(text: str, style: str = "dim", end: str = "\n") -> None:
    console(stderr=True, soft_wrap=True).print(Text(harmless(text), style), end=end)


def draw(what: RenderableType) -> None:
    console(stderr=True).print(what)


class Screen:
    """Shows the events of a turn, each kind on lines of its own."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._open: str | None = None  # the kind of text whose line is unfinished
        self._shown: Counter[str] = Counter()  # the characters of each kind, since the last run ended
        self._ended = 0  # runs
        self.answered = False

    def show(self, event: Event) -> None:
        if event.kind != self._open:
            self.close()
        self._shown[event.kind] += len(event.text)
        if event.run:
            self._shown, self._ended = Counter(), self._ended + 1
        match event.kind:
            case "text" if not self._as_json:
                self._open, self.answered = "text", True
                write_answer(event.text)
            case "reasoning" if not self._as_json:
                self._open = "reasoning"
                aside(event.text, "dim italic", end="")
            case "run" if self._as_json and event.run:
                write_answer(f"{to_json(event.run)}\n")
            case "summary":
                aside(f"Summary (/edit changes it): {event.text}", "yellow")
            case "call":
                aside(f"Tool call: {drawing.one_line(event.text)}", "cyan")
            case "result":
                aside(f"Tool result: {quoted(event.text, LONGEST_RESULT)}", "cyan")

    def catch_up(self, runs: Sequence[Run]) -> None:
        """Show what the runs of a turn that was cut off hold beyond the events that arrived."""
        for run in runs[self._ended :]:
            reply = run.reply or Reply(run.text)
            for kind, text in (("reasoning", reply.reasoning or ""), ("text", reply.content)):
                if rest := text[self._shown[kind] :]:
                    self.show(Event(kind, rest))
            self.show(Event("run", run=run))

    def close(self) -> None:
        was, self._open = self._open, None
        if was == "text":
            write_answer("\n")
        elif was:
            print(file=sys.stderr, flush=True)


def status_line(run: Run, meter: Meter) -> str:
    usage, withheld = run.usage, countOf(map(attrgetter("source"), run.request.left_out), "note")
    cached = "" if usage.cached_tokens is None else f" ({usage.cached_tokens:,} cached)"
    known = None not in (usage.prompt_tokens, usage.completion_tokens)
    facts = [f"{usage.prompt_tokens:,} in{cached}, {usage.completion_tokens:,} out" if known else "no counts given"]
    if run.stop_reason not in NATURAL_ENDS:
        facts.append(f"stopped by {run.stop_reason}")
    if withheld:
        facts.append(f"{counted(withheld, 'note')} left out")
    return f"[run {run.id}: {', '.join(facts)} | {meter}]"


def context_view(run: Run, meter: Meter) -> RenderableType:
    """Draw a run's prompt part by part, each source's share of the window, and what was left out."""
    prompt, window = run.prompt, run.settings.context
    parts = drawing.table("part", ">characters" if run.exchange else ">tokens", "text")
    for part in prompt.parts:
        text = visible_passage(prompt.text[slice(*part.characters)]).removesuffix("\n")
        own = part.source != "template"
        name = Text(drawing.one_line(part.name), "cyan" if own else "dim")
        start, end = part.characters if run.exchange else part.tokens
        parts.add_row(name, f"{end - start:,}", Text(text, "" if own else "dim"))
    parts.columns[0].max_width = 22
    reserve = min(meter.reserve, window - len(prompt.ids))
    shares = tokens_by_source(prompt) | {"kept for the reply": reserve, "free": window - len(prompt.ids) - reserve}
    rows = [(name, f"{tokens:,}", drawing.probability_bar(tokens / window, 20)) for name, tokens in shares.items()]
    missing = describe_left_out(run.request)
    return drawing.sections(
        Group(drawing.title(f"As sent for run {run.id}"), parts),
        None if run.exchange else Group(drawing.title(f"The window of {window:,} tokens"), grid(rows, right=(1,))),
        Group(drawing.title("Left out"), grid(missing)) if missing else "Nothing was left out.",
    )
