"""Running a pass with pauses at named sites, to apply each feed's edits and copy out what it captures."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenglass.kernels.batch import Feed
from tokenglass.kernels.experts import Routes
from tokenglass.kernels.program import Program
from tokenglass.kernels.sites import SiteKey
from tokenglass.kernels.thread_pool import ThreadPool


@dataclass(frozen=True)
class Site:
    at: int  # how many operations of the program come before it
    narrowed: bool  # it has just the rows whose logits are wanted
    values: NDArray[Any]  # [rows, width]. Other layers share it, so it holds this site at that moment alone
    heads: int = 0  # into which its columns divide
    routes: Routes | None = None  # if `values` has a row for each expert that a row went to

    @property
    def width(self) -> int:
        return int(self.values.shape[1]) * (self.routes.experts if self.routes else 1)

    def read(self, rows: slice) -> NDArray[Any]:
        """Return some rows. Those of experts are laid side by side, with zeros for the ones that were not chosen."""
        if not self.routes:
            return self.values[rows]
        chosen = self.routes.chosen[rows]
        spread = np.zeros((len(chosen), self.routes.experts, self.values.shape[1]), np.float32)
        np.put_along_axis(spread, chosen[..., None], self.values[self.routes.places[rows]], 1)
        return spread.reshape(len(chosen), self.width)

    def write(self, rows: slice, values: NDArray[Any]) -> None:
        if self.routes:
            spread = values.reshape(len(values), self.routes.experts, self.values.shape[1])
            self.values[self.routes.places[rows]] = np.take_along_axis(spread, self.routes.chosen[rows][..., None], 1)
        else:
            self.values[rows] = values


def _shares(feeds: Sequence[Feed], narrowed: bool) -> Iterator[tuple[Feed, slice]]:
    """Yield each feed that has rows at a site, and which they are. They end at the feed's last position."""
    end = 0
    for feed in feeds:
        if count := feed.wanted if narrowed else feed.stop - feed.start:
            yield feed, slice(end, end := end + count)


def _copy_out(feed: Feed, key: SiteKey, values: NDArray[Any]) -> None:
    if feed.capture and feed.wanted and key in feed.capture.arrays:
        stop = feed.stop - feed.capture.start
        feed.capture.arrays[key][stop - feed.wanted : stop, ..., : values.shape[-1]] = values[-feed.wanted :]


def run_with_sites(program: Program, pool: ThreadPool, sites: Mapping[SiteKey, Site], feeds: Sequence[Feed]) -> None:
    """Run the loaded batch. `sites` are in the program's order, and a capture sees its site after the edits."""
    named = {edit.site for feed in feeds for edit in feed.edits}
    named.update(key for feed in feeds if feed.capture for key in feed.capture.arrays)
    done = 0
    for key, site in (item for item in sites.items() if item[0] in named):
        if key[0] == "attention":  # its weights are never in a buffer, so the kernel is asked to write them out
            layer_start = sites["resid_pre", key[1]].at
            program.run(pool, done, layer_start)
            weights = program.run_watching(pool, layer_start, site.at)
            for feed, rows in _shares(feeds, site.narrowed):
                _copy_out(feed, key, weights[rows, :, : feed.stop])
        else:
            program.run(pool, done, site.at)
            for feed, rows in _shares(feeds, site.narrowed):
                values = site.read(rows)
                if edits := [edit for edit in feed.edits if edit.site == key]:
                    for edit in edits:
                        edit.apply(values, feed.stop - len(values))
                    site.write(rows, values)
                    values = site.read(rows)  # without what fell on experts that were not chosen
                _copy_out(feed, key, values)
        done = site.at
    program.run(pool, done)
