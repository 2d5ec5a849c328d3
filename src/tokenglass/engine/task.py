"""Work that the engine can be given: a sequence of ids, and what to do with its logits."""

from collections.abc import Callable, Sequence

from tokenglass.engine.block_table import BlockTable
from tokenglass.engine.prefixes import cache_keys
from tokenglass.engine.scheduler import Progress
from tokenglass.engine.speculation import NgramDrafter
from tokenglass.kernels.sites import Activations, SiteEdit
from tokenglass.models.network import Logits
from tokenglass.sampling.sampler import TokenScore, distribution_of, score_token
from tokenglass.sampling.stages import Indices

Reader = Callable[[int, Logits], None]  # is given a position and the logits that follow it; copies what it keeps
NOT_A_NUMBER = "The model's logits hold NaN or infinity. Its weights are probably damaged: get a fresh copy."
EDITS_OVERFLOW = "With these interventions, the logits hold NaN or infinity. Use smaller values or a smaller scale."


def broken(best_logit: float) -> bool:
    """Whether the logits hold infinity or NaN. One NaN makes the maximum NaN."""
    return not best_logit < float("inf")


class Task:
    def __init__(self, ids: Sequence[int], wanted_from: int) -> None:
        self.progress = Progress(list(ids), wanted_from)
        self.blocks = BlockTable(marks={wanted_from})
        self.capture: Activations | None = None  # filled in for the positions whose logits it wants
        self.edits: Sequence[SiteEdit] = ()
        self.running = False  # it has been let in, and may hold pages
        self.leader: tuple[Task, int] | None = None  # an earlier task, and how many first ids it will compute for us
        self.drafter = NgramDrafter()
        self.cached = 0  # positions that came from the prefix cache
        self.match_ended: str | None = None  # why no more did
        self.reached = 0  # where it stood when it last gave up its pages
        self.recomputed = 0  # positions that were computed again for that reason
        self.wake: Callable[[], object] = lambda: None
        self.failure: Exception | None = None  # what `accept` raised, for whoever waits on this task
        self.abandoned = False  # anyone may set this, at any time: the engine then cancels the task
        self.stop_reason: str | None = None
        self.stop_detail: str | None = None
        self.schema_failed = False  # its error is the fault of the request's schema

    @property
    def keys(self) -> Sequence[int]:
        """Its ids, as the cache knows them."""
        return cache_keys(self.progress.ids, self.edits)

    @property
    def broken_logits(self) -> str:
        """What to say if its logits are `broken`."""
        return EDITS_OVERFLOW if self.edits else NOT_A_NUMBER

    @property
    def certain(self) -> int:
        """How many of its ids will stay as they are. Any others are a draft."""
        return len(self.progress.ids)

    @property
    def room(self) -> int:
        """How many drafted ids may follow those that it has."""
        return 0

    def accept(self, position: int, logits: Logits) -> bool:
        """Take the logits that follow ids[position]. False says that the ids after it have changed."""
        raise NotImplementedError

    def stop(self, reason: str, detail: str | None = None) -> None:
        self.stop_detail, self.stop_reason = detail, reason  # in this order, for a thread that watches the reason


class ReadTask(Task):
    """Hands the logits at each position from `start` on to `reader`."""

    def __init__(self, ids: Sequence[int], start: int, reader: Reader = lambda *_: None) -> None:
        super().__init__(ids, start)
        self._reader = reader

    def accept(self, position: int, logits: Logits) -> bool:
        if broken(float(logits.max())):
            self.stop("error", self.broken_logits)
            return False
        self._reader(position, logits)
        if position + 1 == len(self.progress.ids):
            self.stop("done")
        return True


class ScoreTask(ReadTask):
    """Scores each of ids[start:] given those before it. `scores` grows as passes run."""

    def __init__(self, ids: Sequence[int], start: int, token_ids: Indices, top: int = 0) -> None:
        scores = self.scores = list[TokenScore]()

        def read(position: int, logits: Logits) -> None:
            scores.append(score_token(distribution_of(logits, token_ids), ids[position + 1], top))

        super().__init__(ids[:-1], start - 1, read)
        if start == len(ids):
            self.stop("done")
