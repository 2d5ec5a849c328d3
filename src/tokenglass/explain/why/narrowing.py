"""Looking inside a text that is a cause: which of its edits decide."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tokenglass.explain.why.changes import Change
from tokenglass.explain.why.edits import InputEdit, reported
from tokenglass.explain.why.experiments import Experiment
from tokenglass.explain.why.inputs import Key, RunPair, atom_key
from tokenglass.explain.why.moved import MATTERS, move, threshold
from tokenglass.explain.why.search import Finding, minimal_sets
from tokenglass.text.edits import Edit

RIVAL = 0.5  # of the best set's probability: another set that reaches less is no second cause


class Swaps(Protocol):
    """Experiments on a local model or at an endpoint. `experiments.Trials` says what each member means."""

    changes: dict[Key, Change]
    threshold: float | None
    words: str  # those in question, if they are text

    @property
    def run_pair(self) -> RunPair: ...
    @property
    def holder(self) -> int: ...
    def from_b(self, swapped: Collection[Key]) -> set[Key]: ...
    def probability(self, swapped: Collection[Key], side: int) -> float | None: ...
    def attempt(self, from_b: Collection[Key], what: str, threshold: float | None) -> Experiment: ...


@dataclass(frozen=True)
class Narrowed:
    """What the search within one text found."""

    edits: tuple[Edit, ...]  # a sentence or passage is in its finer edits if only some of those decide
    sets: tuple[frozenset[Edit], ...]  # each is enough by itself
    causes: frozenset[Edit]
    ran_out: bool
    experiments: Mapping[frozenset[int], Experiment] = field(default_factory=dict)  # by the atoms swapped in


@dataclass(frozen=True)
class EditExperiment(Experiment):
    edits: tuple[int, ...] = ()  # the places, among all edits, of those that it swapped in wholly or in part


class _TextTrials:
    """Swaps some edits of one text into the other run's inputs, along with the rest of a smallest set."""

    def __init__(self, trials: Swaps, key: Key, cause: frozenset[Key], budget: int) -> None:
        self._trials, self._key, self._others, self._budget = trials, key, cause - {key}, budget
        self.edits = trials.run_pair.diffs[key].edits
        self.done: dict[frozenset[int], Experiment] = {}
        self._threshold = trials.threshold
        before, self._whole = (trials.probability(keys, trials.holder) for keys in (self._others, cause))
        if before is not None and self._whole is not None and move(before, self._whole) >= MATTERS:
            self._threshold = threshold(before, self._whole)

    def _run(self, atoms: frozenset[int]) -> Experiment:
        if atoms not in self.done:
            trials, key = self._trials, self._key
            from_b = with_atoms(trials, self._others, key, atoms)
            swapped = tuple(change for own, change in trials.changes.items() if own == key or own in self._others)
            what = f"some edits of {trials.changes[key].name}"
            self.done[atoms] = replace(trials.attempt(from_b, what, self._threshold), swapped=swapped)
        return self.done[atoms]

    def _bringing(self, edits: Sequence[Edit]) -> list[Edit]:
        """Return the edits that put the words in question into the prompt."""
        words, holder = self._trials.words.casefold(), self._trials.holder
        holds = ([words in text.casefold() for text in (edit.before, edit.after)] for edit in edits)
        return [edit for edit, sides in zip(edits, holds, strict=True) if sides[holder] and not sides[1 - holder]]

    def search(self, edits: Sequence[Edit], along: frozenset[int] = frozenset()) -> Finding[Edit]:
        """Find the sets of `edits` that decide, with the atoms `along` always swapped in."""

        def strength(found: frozenset[Edit]) -> float:
            atoms = along | _atoms(found)
            return (self.done[atoms].probability if atoms in self.done else self._whole) or 0.0

        left = max(0, self._budget - len(self.done))
        finding = minimal_sets(edits, lambda some: self._run(along | _atoms(some)).flips, left, self._bringing(edits))
        ranked = sorted(finding.sets, key=strength, reverse=True)
        sets = tuple(found for found in ranked if strength(found) >= RIVAL * strength(ranked[0]))
        return replace(finding, sets=sets, needed=finding.needed & frozenset().union(*sets))


def _atoms(edits: Sequence[Edit] | frozenset[Edit]) -> frozenset[int]:
    return frozenset(atom for edit in edits for atom in edit.atoms)


def with_atoms(trials: Swaps, others: Collection[Key], key: Key, atoms: Collection[int]) -> set[Key]:
    """Return what a mix takes from B if some atoms of one input are swapped in, along with other whole inputs."""
    made = atoms if trials.holder else _atoms(trials.run_pair.diffs[key].edits).difference(atoms)
    return trials.from_b(others) - {key} | {atom_key(key, atom) for atom in made}


def _narrow(trials: Swaps, key: Key, cause: frozenset[Key], budget: int) -> Narrowed:
    text = _TextTrials(trials, key, cause, budget)
    finding = text.search(text.edits)
    edits, sets, causes, ran_out = list(text.edits), list(finding.sets), set(finding.needed), finding.ran_out
    for edit in (edit for edit in text.edits if edit.finer and edit in finding.needed):
        n = next(n for n, found in enumerate(sets) if edit in found)
        finer = text.search(edit.finer, _atoms(sets[n] - {edit}))
        ran_out |= finer.ran_out
        if finer.complete and len(finer.needed) < len(edit.finer):
            edits[edits.index(edit) : edits.index(edit) + 1] = edit.finer
            sets[n : n + 1] = [sets[n] - {edit} | found for found in finer.sets]
            sets = [found - {edit} | finer.sets[0] if edit in found else found for found in sets]
            causes = causes - {edit} | finer.needed
    return Narrowed(tuple(edits), tuple(sets), frozenset(causes), ran_out, text.done)


def narrow(trials: Swaps, finding: Finding[Key], budget: int) -> dict[Key, Narrowed]:
    """Search each text that is a cause, until the budget is spent."""
    found: dict[Key, Narrowed] = {}
    diffs = trials.run_pair.diffs
    for key in (key for key in trials.changes if key in finding.needed and key in diffs and diffs[key].edits):
        cause = next(cause for cause in finding.sets if key in cause)
        found[key] = _narrow(trials, key, cause, budget - sum(len(text.experiments) for text in found.values()))
    return found


def all_edits(run_pair: RunPair, narrowed: Mapping[Key, Narrowed]) -> Iterator[tuple[Key, Edit]]:
    for key, diff in run_pair.diffs.items():
        yield from ((key, edit) for edit in (narrowed[key].edits if key in narrowed else diff.edits))


def list_edits(
    run_pair: RunPair, changes: Mapping[Key, Change], narrowed: Mapping[Key, Narrowed]
) -> tuple[InputEdit, ...]:
    """List every edit of every text that differs."""
    return tuple(
        reported(changes[key].name, edit, key in narrowed and edit in narrowed[key].causes)
        for key, edit in all_edits(run_pair, narrowed)
    )


def list_experiments(run_pair: RunPair, narrowed: Mapping[Key, Narrowed]) -> Iterator[EditExperiment]:
    edits = list(all_edits(run_pair, narrowed))
    for key, text in narrowed.items():
        for atoms, experiment in text.experiments.items():
            places = tuple(n for n, (own, edit) in enumerate(edits) if own == key and edit.atoms & atoms)
            yield EditExperiment(**vars(experiment), edits=places)
