"""How users name a token: by its text, as tokenglass prints it, or by its id."""

import re
from numbers import Integral

from tokenglass.api.model import Model
from tokenglass.base.errors import InputError
from tokenglass.base.validate import require_unicode
from tokenglass.text.pieces import as_piece
from tokenglass.text.visible import visible

_BY_ID = re.compile(r"id:(-?[0-9]{1,18})")


def token_id(model: Model, name: str | int) -> int:
    """Return a token's id. `" red"`, `"·red"`, `"id:2382"` and `2382` name one token; `"2382"` is text."""
    if isinstance(name, str) and not _BY_ID.fullmatch(name):
        return _by_text(model, name)
    if isinstance(name, bool) or not isinstance(name, str | Integral):
        raise InputError(f"{name!r:.80} does not name a token. Give its text or its id.")
    number = int(name.removeprefix("id:") if isinstance(name, str) else name)
    if number not in model.tokenizer.ids or number > model.token_ids[-1]:
        raise InputError(f"No token has the id {number}. This model has ids 0 to {model.token_ids[-1]}.")
    return number


def _by_text(model: Model, text: str) -> int:
    require_unicode(text)
    if not text:
        raise InputError("An empty text names no token. Give a token's text, or its id as in id:504.")
    tokenizer, data = model.tokenizer, text.encode()
    encoded = tokenizer.encode(text).ids
    if len(encoded) == 1 and tokenizer.piece(encoded[0]) == data:
        return token_id(model, encoded[0])
    # Downwards, since single bytes come first in a vocabulary and its own spelling of the same character comes later.
    pieces = {n: tokenizer.piece(n) for n in model.token_ids[::-1].tolist()}
    found = [n for n, piece in pieces.items() if piece == data]
    found = found or [n for n, piece in pieces.items() if visible(as_piece(piece)) == text]
    if found:
        return int(found[0])
    cut = " ".join(f"[{visible(tokenizer.token(n))}]" for n in encoded[:8]) + (" …" if len(encoded) > 8 else "")
    remedy = f"Name one of those, such as id:{encoded[0]}" if encoded else "Name another"
    if b" " + data in pieces.values():
        remedy += f", or {' ' + text!r} with its leading space"
    raise InputError(f"{text!r:.80} is not one token of this model: it is cut into {cut or 'none'}. {remedy}.")
