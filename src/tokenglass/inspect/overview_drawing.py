"""How the overview of a run looks."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tokenglass.base.wording import counted, listed
from tokenglass.display import drawing
from tokenglass.display.drawing import Coloured, chance, one_line, percent, probability_of, title, token_text
from tokenglass.inspect import circumstances
from tokenglass.inspect.overview import STOPS, Overview
from tokenglass.runs.record import Reply, piece_bytes
from tokenglass.sampling.settings import Settings
from tokenglass.text.visible import visible, visible_passage

MOST_TIES = 12


def _tokens(count: int | None) -> str:
    return "" if count is None else f" ({counted(count, 'token')})"


def _heading(view: Overview) -> RenderableType:
    if view.exchange:
        lines = map(one_line, circumstances.observed(view.exchange))
        return Group(title(one_line(f"Run {view.run}: {view.model}")), *lines)
    s = view.settings
    stated = {name: value for name, value in vars(s).items() if value != getattr(Settings(), name)}
    shown = {"temperature": s.temperature} | stated | {"seed": s.seed, "context": s.context}
    listed = ", ".join(f"{name} {value!r}" for name, value in shown.items() if name != "end_ids")
    parent = f", branched from {view.parent}" if view.parent else ""
    return Group(title(one_line(f"Run {view.run}{parent}: {view.model}")), one_line(listed))


def _prompt(view: Overview) -> RenderableType:
    rows = drawing.table("part", ">characters" if view.exchange else ">tokens", "text")
    for part in view.parts:
        name = circumstances.part_name(part.source, part.name)
        text = Text(visible_passage(part.text).removesuffix("\n"), "dim" if part.source == "template" else "")
        text.append("".join(map(visible, part.added)))
        size = len(part.text) if view.exchange else part.tokens[1] - part.tokens[0]
        rows.add_row(Text(one_line(name), "cyan"), f"{size:,}", text)
    rows.columns[0].max_width = 22
    lines = *circumstances.left_out(view.left_out), *circumstances.reused(view.usage.cached_tokens, view.reuse)
    heading = f"Prompt, as sent{_tokens(view.usage.prompt_tokens)}"
    return Group(title(heading), rows, *map(one_line, lines))


def _reply(reply: Reply) -> RenderableType:
    rows = drawing.table("part", "text")
    texts = [("reasoning", reply.reasoning), ("content", reply.content)]
    for name, text in texts + [("tool call", f"{call.name} {call.arguments}") for call in reply.tool_calls]:
        if text:
            rows.add_row(Text(name, "cyan"), Text(visible_passage(text).removesuffix("\n")))
    return Group(title("Reply, taken apart"), rows)


def _answer(view: Overview) -> RenderableType:
    heading = title(f"Answer{_tokens(view.usage.completion_tokens)}")
    spelled = b"".join(piece_bytes(step.token) for step in view.steps).decode(errors="replace")
    plain = [Text(visible_passage(view.text))] * bool(view.exchange and view.text not in spelled)
    passage = ["The tokens that have logprobs:"] * bool(plain) + [
        Coloured([(s.token, s.probability) for s in view.steps])
    ]
    forced = ", ".join(f"{n} ({visible(step.token)})" for n, step in enumerate(view.steps) if step.forced)
    lines = [f"Forced steps: {forced}"] * bool(forced)
    if steps := listed(map(str, view.overruled), most=12):
        lines.append(f"Steps at which the grammar removed the model's best token: {steps}")
    return Group(heading, *plain, *passage * bool(view.steps), *lines)


def _steps(view: Overview) -> Table:
    rows = drawing.table(">step", "token", ">id", ">model", "", *[">after stages", ">draw"] * (not view.exchange))
    for n, s in enumerate(view.steps):
        share = "-" if s.probability is None else percent(s.probability)
        raw = token_text(s.token, s.probability), "-" if s.id is None else str(s.id), share
        final = () if view.exchange else (percent(s.final_probability or 0), "forced" if s.forced else f"{s.draw:.6f}")
        rows.add_row(str(n), *raw, drawing.probability_bar(s.probability or 0), *final)
    return rows


def _ties(view: Overview) -> RenderableType:
    if view.near_ties is None:
        return "Near ties are unknown: the run kept fewer than two alternatives for each step (top_logprobs)."
    if not view.near_ties:
        return "No step was a near tie."
    closest = sorted(view.near_ties, key=lambda tie: tie.best.logprob - tie.second.logprob)[:MOST_TIES]
    rows = drawing.table(">step", "after", "best", ">", "runner-up", ">", "taken")
    for tie in sorted(closest, key=lambda tie: tie.step):
        before = drawing.ending([step.token for step in view.steps[: tie.step]], 3)
        rivals = (
            cell for a in (tie.best, tie.second) for cell in (visible(a.token), percent(probability_of(a.logprob)))
        )
        rows.add_row(str(tie.step), Text(before, "dim"), *rivals, visible(tie.taken))
    some = f" (the closest {len(closest)} of {len(view.near_ties):,})" if len(closest) < len(view.near_ties) else ""
    return Group(title(f"Near ties{some}"), rows)


def _chance(view: Overview) -> Iterator[str]:
    raw = chance(view.logprob)
    if not view.exchange:
        yield f"Chance of this exact text: {raw} from the model, {chance(view.final_logprob)} with these settings."
    elif view.steps and view.logprob is not None:
        yield f"Chance of the {counted(len(view.steps), 'token')} with logprobs: {raw}, by the endpoint's account."


def _end(view: Overview) -> RenderableType:
    known = view.stop_reason in STOPS and not (view.exchange and view.stop_reason == "error")
    meaning = f": {STOPS[view.stop_reason]}" if known else ""
    detail = f" ({view.stop_detail!r})" if view.stop_detail else ""
    return Group(
        *_chance(view),
        one_line(f"Stopped by {view.stop_reason}{meaning}{detail}."),
        *[str(view.loop)] * bool(view.loop),
        *(one_line(f"Notice: {notice}") for notice in view.notices),
    )


def draw_overview(view: Overview) -> RenderableType:
    steps = _steps(view) if view.every_step else None
    answer = _answer(view), _reply(view.reply) if view.reply else None
    return drawing.sections(_heading(view), _prompt(view), *answer, steps, _ties(view), _end(view))
