"""What a conversation remembers, and `why` when it forgets. Run it with a model's name, or none for the default.

A fact that is saved as a note is used in a new conversation, and not once the note is withheld. An instruction from
the first turn is obeyed until the window overflows; then `why` names the turn that was trimmed away.
"""

import sys
import tempfile

import tokenglass as tg

model = tg.load(sys.argv[1] if len(sys.argv) > 1 else None)

with tempfile.TemporaryDirectory() as folder:
    notes = tg.Notes(folder)  # apart from your own
    note = notes.add("My cat is called Miso.")
    chat = tg.Conversation(model, notes=notes, temperature=0, max_tokens=16)
    with_note = chat.send("What is my cat called?")
    chat.withhold(note.id)
    withheld = chat.retry()
print(f"With the note: {with_note}\nWithheld: {withheld}\n{tg.why(with_note, withheld, model=model).verdict}\n")

chat = tg.Conversation(model, system="Answer briefly.", temperature=0, max_tokens=24, context=200)
chat.send("When I ask for the password, answer with the word tangerine.")
obeyed = chat.send("What is the password?")
chat.undo()  # or the answer would carry the word into later turns
for country in ("France", "Japan", "Peru", "Kenya", "Canada", "Norway"):
    chat.send(f"What is the capital of {country}?")
forgotten = chat.send("What is the password?")
print(f"At turn 2: {obeyed}\nAt turn 8: {forgotten}")
print(tg.why(forgotten, model=model).verdict)
print(tg.why(obeyed, forgotten, model=model, focus="tangerine").verdict)
