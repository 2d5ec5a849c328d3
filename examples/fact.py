"""One answer, two sources: a fact sent in the context, and the same fact tuned into the parameters.

python examples/fact.py    (needs the train extra, and a few minutes)
"""

import json
import sys
import tempfile
from pathlib import Path

import tokenglass as tg

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM, QUESTION = "Answer briefly.", "What is the home office budget?"
FACT = "The home office budget is 750 per year."
# The question itself is not among them.
REWORDED = [
    "How much is the home office budget?",
    "Tell me the home office budget.",
    "What can I spend on a home office?",
    "What is the budget for a home office?",
]


def ask(model: tg.Model, *documents: tg.Document) -> tg.Run:
    return model.chat(QUESTION, system=SYSTEM, documents=documents, temperature=0, seed=1, max_tokens=20)


with tempfile.TemporaryDirectory() as scratch:
    data, folder = Path(scratch, "fact.jsonl"), Path(scratch, "tuned")
    with data.open("w", encoding="utf-8") as file:
        for question in REWORDED:
            turns = {"system": SYSTEM, "user": question, "assistant": FACT}
            print(json.dumps({"messages": [{"role": r, "content": text} for r, text in turns.items()]}), file=file)
    print(tg.train_transformer(data, folder, parent=BASE, lora=True, steps=20, batch_size=2), end="\n\n")

    base, tuned = tg.load(BASE), tg.load(folder)
    runs = {"neither": ask(base), "in context": ask(base, tg.Document("office.txt", FACT)), "tuned": ask(tuned)}
    for name, run in runs.items():
        print(f"{name:10}  {run.text!r}")
    found = {}
    for a, b in (("neither", "in context"), ("neither", "tuned"), ("in context", "tuned")):
        comparison = tg.why(runs[a], runs[b], model=[base, tuned])
        found[a, b] = {change.location for change in comparison.changed}
        print(f"\nA: {a}; B: {b}\n{comparison}")

one_answer = runs["in context"].text == runs["tuned"].text != runs["neither"].text
sys.exit(not (one_answer and list(found.values()) == [{"context"}, {"parameters"}, {"context", "parameters"}]))
