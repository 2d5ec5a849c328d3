"""Drafting the next ids with a smaller model, which runs on an engine of its own.

The draft takes each step's own draw, so it can be right when sampling too. Like any draft, it never changes a result.
"""

import math
from collections import abc, defaultdict
from dataclasses import dataclass, field

from tokenglass.base.errors import TokenglassError
from tokenglass.base.notices import announce
from tokenglass.engine.generation import Generation
from tokenglass.engine.loop import Engine
from tokenglass.engine.sequence import Sequence
from tokenglass.engine.speculation import MOST_DRAFTED, Credit
from tokenglass.engine.task import NOT_A_NUMBER, Task, broken
from tokenglass.models.network import Logits
from tokenglass.sampling.draw import draw
from tokenglass.sampling.sampler import apply_stages, distribution_of
from tokenglass.sampling.stages import Indices

COST_OF_CHECKING = 0.06  # one more row, in passes of one row
FIRST_CREDIT = 1.0
LONG_COPY = 4  # ids; a copy from the text that is this long is taken as it is, since it costs nothing
GRADES, LEARNING_RATE = 5, 0.05
Grade = tuple[bool, int]  # whether the run is greedy, and in which fifth the draft's probability for its guess lies


class HitRates:
    """How often a guess of each grade has been right lately."""

    def __init__(self) -> None:
        self._above_expected = defaultdict[Grade, float](float)

    def of(self, grade: Grade) -> float:
        return (grade[1] + 1) / (GRADES + 0.5) + self._above_expected[grade]

    def learn(self, grade: Grade, right: bool) -> None:
        self._above_expected[grade] += LEARNING_RATE * (right - self.of(grade))


class Guessing(Task):
    """Writes on from an answer's ids, for as long as the chance that all its guesses are right is `worth` a pass."""

    def __init__(self, answer: Generation, most: int, token_ids: Indices, rates: HitRates, worth: float) -> None:
        super().__init__(answer.progress.ids, len(answer.progress.ids) - 1)
        self.guesses: list[int] = []
        self.grades: list[Grade] = []
        self._answer, self._most, self._token_ids, self._rates, self._worth = answer, most, token_ids, rates, worth
        self._chance = 1.0

    def accept(self, position: int, logits: Logits) -> bool:
        answer, settings, ids = self._answer, self._answer.settings, self.progress.ids
        if broken(best := float(logits.max())):
            self.stop("error", NOT_A_NUMBER)
        elif (raw := distribution_of(logits, self._token_ids, best)) is None:
            self.stop("done")
        else:
            trace = apply_stages(raw.candidates, settings, ids, answer.prompt_length)
            token = trace.token_at(draw(settings.seed, answer.choice, len(ids) - answer.prompt_length))
            greedy = settings.temperature == 0
            probability = math.exp(raw.logprob(token)) if greedy else trace.chance(token)[0]
            self.grades.append((greedy, min(GRADES - 1, int(GRADES * probability))))
            self._chance *= self._rates.of(self.grades[-1])
            self.guesses.append(token)
            ids.append(token)
            if self._chance < self._worth or len(self.guesses) == self._most or token in settings.end_ids:
                self.stop("done")
        return False


@dataclass
class _Drafting:
    """What is kept of one answer between its drafts."""

    sequence: Sequence
    credit: Credit = field(default_factory=lambda: Credit(FIRST_CREDIT))
    grades: list[Grade] = field(default_factory=list)  # of the latest draft, which followed the sequence's ids
    failed: bool = False


class DraftModel:
    def __init__(self, engine: Engine, token_ids: Indices, cost: float) -> None:
        """`cost` is that of one of its passes, in passes of the model that it drafts for."""
        self.engine, self.cost, self._token_ids = engine, cost, token_ids
        self._rates, self._answers = HitRates(), dict[Generation, _Drafting]()

    def improve(self, task: Task, copied: list[int], room: int) -> list[int]:
        """Return up to `room` ids to follow the task's own: the model's guesses, or those `copied` from the text."""
        if not isinstance(task, Generation):
            return copied
        self._answers = {answer: own for answer, own in self._answers.items() if not answer.stop_reason}
        own = self._answers.get(task) or _Drafting(Sequence(self.engine, self._token_ids, ()))
        self._answers[task], ids = own, task.progress.ids
        self._judge(own, ids)
        most = min(room, MOST_DRAFTED, self.engine.network.context - len(ids) + 1)
        if own.failed or most < 1 or len(copied) >= LONG_COPY or own.credit.passes < 0:
            return copied
        guessing = Guessing(task, most, self._token_ids, self._rates, 2.5 * (self.cost + COST_OF_CHECKING))
        try:
            own.sequence.extend(ids[len(own.sequence.ids) :]).run(guessing)
        except TokenglassError as error:
            own.failed = True
            announce(f"The draft model failed, so this answer goes on without it. {error}")
            return copied
        own.grades = guessing.grades
        return guessing.guesses

    def _judge(self, own: _Drafting, ids: abc.Sequence[int]) -> None:
        right = min(len(ids) - len(own.sequence.ids) - 1, len(own.grades))
        for n, grade in enumerate(own.grades[: right + 1]):
            self._rates.learn(grade, n < right)
        own.credit.settle(right - len(own.grades) * (self.cost + COST_OF_CHECKING))
        own.grades = []
