"""Three policies change, and so does the answer. Which change did it?

python examples/policies.py
"""

import tokenglass as tg

QUESTION = "What is the home office budget?"


def policies(hotel: int, office: int, leave: int) -> list[tg.Document]:
    return [
        tg.Document("hotel.txt", f"The hotel limit is {hotel} per night."),
        tg.Document("office.txt", f"The home office budget is {office} per year."),
        tg.Document("leave.txt", f"Annual leave is {leave} days."),
    ]


model = tg.load("HuggingFaceTB/SmolLM2-360M-Instruct")
old, new = policies(200, 600, 25), policies(250, 750, 30)
brief, concise = "Answer briefly from the documents.", "You are a concise assistant. Use the documents."

before = model.chat(QUESTION, system=brief, documents=old, temperature=0)
after = model.chat(QUESTION, system=brief, documents=new, temperature=0)
print(tg.why(before, after, model=model), end="\n\n")

# With sampling, another seed and another system prompt, the answers part at a matter of wording.
before = model.chat(QUESTION, system=brief, documents=old, temperature=0.8, seed=1)
after = model.chat(QUESTION, system=concise, documents=new, temperature=0.8, seed=2)
print(tg.why(before, after, model=model).verdict, end="\n\n")
print(tg.why(before, after, model=model, focus="750").verdict)
