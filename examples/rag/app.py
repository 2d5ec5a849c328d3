"""A small RAG application, which knows nothing of tokenglass. It finds a passage by its words, and asks a model."""

import re
from pathlib import Path

from openai import OpenAI

client = OpenAI()
PASSAGES = [path.read_text(encoding="utf-8") for path in sorted((Path(__file__).parent / "passages").glob("*.md"))]


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def ask(question):
    passage = max(PASSAGES, key=lambda passage: len(words(passage) & words(question)))
    prompt = f"{passage}\nAnswer in one sentence, from the text above. {question}"
    messages = [{"role": "user", "content": prompt}]
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, temperature=0)
    return reply.choices[0].message.content


def answer(case):
    """The target for `tokenglass eval`."""
    return ask(case.prompt)
