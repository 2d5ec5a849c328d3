from typing import Annotated

from typer import Argument, Option

import tokenglass as tg
from tokenglass.cli import options
from tokenglass.cli.terminal import write_report


def main(
    source: Annotated[
        str | None, Argument(metavar="[CONVERSATION]", help="A saved conversation, last, or a JSON file of messages.")
    ] = None,
    turns: Annotated[int | None, Option(help="For a plan: how many turns.")] = None,
    tokens_per_turn: Annotated[int | None, Option(help="For a plan: the input that each turn adds.")] = None,
    reply_tokens: Annotated[int | None, Option(help="For a plan: each reply, which then joins the history.")] = None,
    system_tokens: Annotated[int | None, Option(help="For a plan: the system prompt and all else pinned.")] = None,
    model: Annotated[
        str | None, Option("--model", "-m", help="Whose tokenizer and template count. [default: the conversation's]")
    ] = None,
    context: Annotated[
        int | None, Option(help="The window. [default: the conversation's, or half of the history]")
    ] = None,
    reserve: Annotated[
        int | None, Option(help="Positions kept for the reply. [default: the conversation's, or the longest reply]")
    ] = None,
    summary_tokens: Annotated[int | None, Option(help="A summary's length. [default: the most a chat allows]")] = None,
    seconds_between: Annotated[float | None, Option(help="From turn to turn. [default: as recorded]")] = None,
    input_price: Annotated[float | None, Option(help="For a million tokens sent, in any currency.")] = None,
    output_price: Annotated[float | None, Option(help="For a million tokens that the model writes.")] = None,
    cache_discount: Annotated[float, Option(help="Off the price of a reused token; 0.9 is 90% off.")] = 0.0,
    cache_write_surcharge: Annotated[float, Option(help="On a token put into the cache; 0.25 is 25% more.")] = 0.0,
    cache_min_prefix: Annotated[int, Option(help="A shorter prefix is neither cached nor reused.")] = 0,
    cache_lifetime: Annotated[float | None, Option(help="Seconds that the cache lasts. [default: for ever]")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Count what a conversation sends turn by turn, and what that costs.

    It compares keeping all of the history, trimming it and summarising it.

    \b
    Example:
      tokenglass bill --turns 10 --tokens-per-turn 500
      tokenglass bill last --input-price 3 --output-price 15 --cache-discount 0.9
    """
    write_report(tg.bill(**options.forwarded(locals())), as_json)
