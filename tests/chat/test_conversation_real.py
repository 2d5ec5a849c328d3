import pytest
import tiny

import tokenglass as tg

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def model():
    return tg.load(tiny.SMOL)


def test_a_note_is_used_in_a_new_conversation_and_not_once_it_is_withheld(model):
    note = tg.Notes().add("My cat is called Miso.")
    chat = tg.Conversation(model, notes=True, temperature=0, max_tokens=8)
    assert "Miso" in chat.send("What is my cat called?").text
    chat.withhold(note.id)
    assert "Miso" not in chat.retry().text


def test_why_names_an_instruction_that_was_trimmed_away(model):
    chat = tg.Conversation(model, temperature=0, max_tokens=8, context=90)
    chat.send("When I ask for the password, answer with the word tangerine.")
    obeyed = chat.send("What is the password?")
    chat.undo()
    chat.send("What is the capital of France?")
    forgotten = chat.send("What is the password?")
    assert ("tangerine" in obeyed.text, "tangerine" in forgotten.text) == (True, False)
    assert "turn 1" in [cause.name for cause in tg.why(obeyed, forgotten, model=model, focus="tangerine").causes]
    assert tg.why(forgotten, model=model).left_out[0].name == "turn 1"
