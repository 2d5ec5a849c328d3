"""Causal attention over a paged cache.

For each layer and key head a page holds keys as panels over positions, [slots / PANEL][size][PANEL], then values
as panels over features, [size / PANEL][slots][PANEL], so both halves of attention are tiles. `slots` and `size`
round up to whole panels; what the padding holds never reaches a result.
"""

from typing import Any

import numpy as np

from tokenglass.kernels.layout import BUNDLE, CHAINS, FIRST_ROW, POSITION, ROW, TOKENS
from tokenglass.kernels.source.arithmetic import exp, f32, float16_bits, largest, round_up, total
from tokenglass.kernels.source.lanes import WIDE, each_value
from tokenglass.kernels.source.language import Floats, Ints, export, float_from_bits, floats, halves, inner, ints
from tokenglass.kernels.source.rowwise import rows_of
from tokenglass.kernels.source.tiles import ROWS, tile
from tokenglass.kernels.source.vectors import PANEL


@inner
def head_offsets(offset: int, group: int, size: int, slots: int) -> tuple[int, int]:
    """Where one head's keys and its values begin in a page, in cells. Its layer begins at `offset`."""
    keys, values = round_up(slots, PANEL) * size, round_up(size, PANEL) * slots
    start = offset + group * (keys + values)
    return start, start + keys


@inner
def to_next_page(pages: Ints, page: int, slots: int, end: int) -> int:
    """The distance to the next page, for prefetching: pages lie anywhere, so the CPU cannot predict it."""
    return int(pages[page + 1] - pages[page]) if (page + 1) * slots < end else 0


exponentiate = each_value(lambda score, top, scale: exp((score - top) * scale))


@inner
def weigh(row: Floats, begin: int, end: int, scale: Any, sink: Floats, whole: Floats) -> None:
    """Turn the visible scores into unnormalised weights, and put their sum, with the sink's, in whole[0].

    Chains follow absolute position.
    """
    low, high = begin // CHAINS * CHAINS, round_up(end, CHAINS)
    for t in range(low, begin):
        row[t] = -np.inf
    for t in range(end, high):
        row[t] = -np.inf
    row, count = row + low, high - low
    top = largest(row, count)
    exponentiate(round_up(count, WIDE), row, row, top, scale)  # a line has room for the excess
    exponentiate(1, whole, sink, top * scale, f32(1))
    whole[0] += total(row, count)


@inner
def unchanged(x: Any) -> Any:
    return x


def _define(kind: str, cells: Any, narrow: Any) -> None:
    product, carried_product = tile(kind, scattered=True), tile(kind, link=None, scattered=True)

    @export(f"remember_{kind}")
    def remember(
        job: int, scratch: Floats, count: Ints, rows: Ints, k: Floats, v: Floats, stride: int,
        table: int, offset: int, groups: int, size: int, slots: int,
    ) -> int:  # fmt: skip
        """Write each row's keys and values into its sequence's page. `table` is PAGES or WINDOW_PARTS."""
        for r in rows_of(job, count):
            position = rows[r * ROW + POSITION]
            page, slot = cells(ints(rows[r * ROW + table])[position // slots]), position % slots
            for group in range(groups):
                keys, values = head_offsets(offset, group, size, slots)
                source = r * stride + group * size
                for j in range(size):
                    page[keys + (slot // PANEL * size + j) * PANEL + slot % PANEL] = narrow(k[source + j])
                    page[values + (j // PANEL * slots + slot) * PANEL + j % PANEL] = narrow(v[source + j])
        return 0

    @inner
    def score(
        queries: Floats, count: int, size: int, pages: Ints, keys: int, slots: int, begin: int, end: int,
        scores: Floats, stride: int,
    ) -> None:  # fmt: skip
        """scores[r, t] = queries[r] . key[t]. Pages ascend, so each overwrites what the last one's padding left."""
        for page in range(begin // slots, (end + slots - 1) // slots):
            hop = to_next_page(pages, page, slots, end)
            for slot in range(0, min(slots, end - page * slots), PANEL):
                for r in range(0, count, ROWS):
                    panel, out = cells(pages[page]) + (keys + slot * size), scores + (r * stride + page * slots + slot)
                    product(min(ROWS, count - r), queries + r * size, size, panel, hop, out, stride, size)

    @inner
    def mix(
        weights: Floats, stride: int, count: int, pages: Ints, values: int, slots: int, begin: int, end: int,
        sums: Floats, width: int,
    ) -> None:  # fmt: skip
        """sums[r] += weights[r, t] * value[t] for t in [begin, end): one chain, carried from page to page."""
        while begin < end:
            page, slot = begin // slots, begin % slots
            depth, hop = min(slots - slot, end - begin), to_next_page(pages, page, slots, end)
            for feature in range(0, width, PANEL):
                panel = cells(pages[page]) + (values + feature * slots + slot * PANEL)
                for r in range(0, count, ROWS):
                    row, out = weights + (r * stride + begin), sums + (r * width + feature)
                    carried_product(min(ROWS, count - r), row, stride, panel, hop, out, width, depth)
            begin += depth

    @export(f"attend_{kind}")
    def attend(
        job: int, scratch: Floats, count: Ints, bundles: Ints, rows: Ints, q: Floats, y: Floats, q_stride: int,
        table: int, offset: int, groups: int, size: int, slots: int,
        share: int, scale: int, window: int, sinks: Floats, capture: Ints,
    ) -> int:  # fmt: skip
        """A few consecutive tokens against one key head, for the `share` query heads that use it.

        If `capture[0]` is an address, the weights are also written there, as [rows][heads][capture[1]].
        """
        group, bundle = job // count[0], bundles + job % count[0] * BUNDLE
        first_row, tokens = bundle[FIRST_ROW], bundle[TOKENS]
        start, pages = rows[first_row * ROW + POSITION], ints(rows[first_row * ROW + table])
        keys, values = head_offsets(offset, group, size, slots)
        lines, width = tokens * share, round_up(size, PANEL)  # a line is one head of one token
        stride = round_up(start + tokens + WIDE, 2 * CHAINS) + CHAINS  # an odd number of cache lines
        scores, sums = scratch, scratch + lines * stride
        queries, totals = sums + lines * width, sums + 2 * lines * width

        for token in range(tokens):
            source, out = q + ((first_row + token) * q_stride + group * share * size), queries + token * share * size
            for j in range(share * size):
                out[j] = source[j]
        for j in range(lines * width):
            sums[j] = 0
        score(queries, lines, size, pages, keys, slots, max(0, start + 1 - window), start + tokens, scores, stride)
        for line in range(lines):
            end, sink = start + line // share + 1, sinks + (group * share + line % share)
            weigh(scores + line * stride, max(0, end - window), end, float_from_bits(scale), sink, totals + line)

        # Positions that every token sees are mixed in one piece. Those before and after go token by token,
        # so a masked slot is never read.
        shared_end = start + 1
        shared_begin = min(max(0, start + tokens - window), shared_end)
        for piece in range(2 * tokens + 1):
            token = piece % (tokens + 1)
            line, many, end = token * share, share, start + token + 1
            begin = max(0, end - window)
            if piece < tokens:
                end = shared_begin
            elif piece == tokens:
                line, many, begin, end = 0, lines, shared_begin, shared_end
            else:
                begin = max(begin, shared_end)
            mix(scores + line * stride, stride, many, pages, values, slots, begin, end, sums + line * width, width)

        for line in range(lines):
            r, head, divisor = first_row + line // share, group * share + line % share, totals[line]
            source, out = sums + line * width, y + (r * q_stride + head * size)
            for j in range(size):
                out[j] = source[j] / divisor
            if capture[0]:
                end = start + line // share + 1
                out = floats(capture[0]) + (r * groups * share + head) * capture[1]
                for t in range(max(0, end - window), end):
                    out[t] = f32(scores[line * stride + t] / divisor)
        return 0


_define("float32", floats, unchanged)
_define("float16", halves, float16_bits)
