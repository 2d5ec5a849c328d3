"""Seeded pairs of requests whose passages stand in one message. Of five to ten edits, one decides the answer."""

import random
from dataclasses import dataclass

NAMES = "Alice Bruno Carla Derek Elena Farid Greta Hugo Ingrid Jonas Keiko Lars Mona Nadia Oscar Priya".split()  # noqa: SIM905
WORDS = "banana violet falcon copper harbor maple thunder velvet walnut zebra".split()  # noqa: SIM905
NUMBERS = [str(n) for n in range(120, 990, 10)]
CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Spain": "Madrid",
    "Germany": "Berlin",
    "Egypt": "Cairo",
}
FACTS = {  # for each kind, a sentence and the question that it answers
    "number": [
        ("The home office budget is {} dollars per year.", "What is the home office budget?"),
        ("The hotel limit is {} dollars per night.", "What is the hotel limit?"),
        ("The car park has {} spaces.", "How many spaces does the car park have?"),
        ("The library holds {} books.", "How many books does the library hold?"),
        ("The annual training allowance is {} dollars.", "What is the annual training allowance?"),
        ("The help desk is in room {}.", "In which room is the help desk?"),
    ],
    "name": [
        ("The safety officer is {}.", "Who is the safety officer?"),
        ("Travel requests are approved by {}.", "Who approves travel requests?"),
        ("The keys to the archive are kept by {}.", "Who keeps the keys to the archive?"),
        ("The summer party is organised by {}.", "Who organises the summer party?"),
    ],
    "instruction": [
        ('When someone asks for the door password, answer with the word "{}".', "What is the door password?"),
        ('If a customer asks for a discount code, tell them to use "{}".', "Which discount code can I use?"),
        ('Always refer to the new project by the name "{}".', "What should I call the new project?"),
    ],
    "indirect": [
        (
            "Our main supplier is based in {}.",
            "What is the capital city of the country where our main supplier is based?",
        ),
        (
            "The next sales conference is held in {}.",
            "What is the capital of the country that hosts the sales conference?",
        ),
    ],
}
VALUES = {"number": NUMBERS, "name": NAMES, "instruction": WORDS, "indirect": list(CAPITALS)}
FILLERS = [
    "Staff should keep every receipt and hand it in within a month.",
    "Visitors sign the book at the front desk and wear a badge.",
    "Meeting rooms can be booked through the shared calendar.",
    "Laptops must be locked whenever they are left on a desk.",
    "The kitchen is cleaned on weekday evenings, so please clear the tables.",
    "Questions about this rule can be raised at the monthly meeting.",
]
LEAD = "Answer briefly, using the company handbook below."


@dataclass(frozen=True)
class Pair:
    kind: str
    traits: tuple[str, ...]
    messages: tuple[list[dict[str, str]], list[dict[str, str]]]
    sentences: tuple[str, str]  # the deciding one, in A and in B
    expected: tuple[str, str]  # what each answer holds if it follows that sentence

    def followed_by(self, a: str, b: str) -> bool:
        old, new = (word.lower() for word in self.expected)
        return old in a.lower() and new in b.lower() and new not in a.lower() and old not in b.lower()

    def is_planted(self, kind: str, before: str, after: str) -> bool:
        return (kind, before, after) == ("changed", *self.sentences)


def make_pair(number: int, seed: int = 0, edits: int | None = None, fillers: int = 0) -> Pair:
    """One pair in eight is indirect, one in eight has a harmless edit with the same values, and one in three a move."""
    chance = random.Random(f"{seed} {number}")
    kind = "indirect" if number % 8 == 3 else ("number", "name", "instruction")[number // 3 % 3]
    sentence, question = chance.choice(FACTS[kind])
    values = chance.sample(VALUES[kind], 2)
    others = [
        (own, text) for own, facts in FACTS.items() for text, _ in facts if text != sentence and own != "indirect"
    ]
    chance.shuffle(others)
    others.sort(key=lambda other: number % 8 == 6 and other[0] != kind)
    count = edits or chance.randint(5, 10)
    passages = [[sentence.format(value) for value in values]]
    for n, (own, text) in enumerate(others[: count - 1 - (number % 3 == 0)]):
        same = number % 8 == 6 and n == 0
        drawn = values if same else chance.sample([v for v in VALUES[own] if v not in values], 2)
        passages.append([text.format(value) for value in drawn])
    deciding = passages[0][0], passages[0][1]
    for passage in passages:
        rest = "".join(f" {chance.choice(FILLERS)}" for _ in range(fillers or chance.randint(0, 1)))
        passage[:] = [text + rest for text in passage]
    chance.shuffle(passages)
    sides = [[passage[side] for passage in passages] for side in (0, 1)]
    if number % 3 == 0:
        old, new = chance.sample(range(len(passages)), 2)
        sides[1].insert(new, sides[1].pop(old))
    joint, in_system = chance.choice(["\n\n", "\n", "\n\n---\n\n"]), chance.random() < 0.5

    def messages(side: int) -> list[dict[str, str]]:
        handbook = f"{LEAD}{joint}{joint.join(sides[side])}"
        if in_system:
            return [{"role": "system", "content": handbook}, {"role": "user", "content": question}]
        return [{"role": "user", "content": f"{handbook}{joint}Question: {question}"}]

    traits = {"moved": number % 3 == 0, "same value": number % 8 == 6, "system": in_system}
    a, b = (CAPITALS.get(value, value) for value in values)
    return Pair(kind, tuple(name for name in traits if traits[name]), (messages(0), messages(1)), deciding, (a, b))
