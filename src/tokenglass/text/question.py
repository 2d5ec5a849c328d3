"""Finding the question in a message that has passages pasted around it."""

import re

from tokenglass.text.sentences import sentences

SHORT, END = 200, 2000  # characters: of a message that is its own question, and of each end that is searched
_LABELLED = re.compile(r"(?im)(?:^[#* ]*(?:user )?(?:question|query|q)[* ]*:[* ]*|<(?:question|query)>)\s*([^\n<]+)")


def asks(sentence: str) -> bool:
    return sentence.rstrip().rstrip("\"')”»").endswith(("?", "\uff1f", "\u061f"))


def question_within(message: str) -> str:
    """Return what is labelled as the question, or else a question that ends or opens the message, or else all of it."""
    if len(message) <= SHORT and "\n" not in message:
        return message
    first, last = message[:END], message[-END:]
    if labelled := _LABELLED.findall(last) or _LABELLED.findall(first):
        return str(labelled[-1]).strip() or message
    outer = (*reversed(sentences(last)[-3:]), *sentences(first)[:2])
    return next((sentence.strip() for sentence in outer if asks(sentence)), message)
