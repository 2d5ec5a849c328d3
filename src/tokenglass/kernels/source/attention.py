"""Causal attention over a paged cache.

For each layer a page holds keys as panels over positions, [key heads][slots / PANEL][size][PANEL], then values as
strips of features, [key heads][size / PANEL][slots][PANEL], so both halves of attention are tiles. `slots` and `size`
round up to whole panels; what the padding holds never reaches a result.
"""

from typing import Any

import numpy as np

from tokenglass.kernels.layout import (
    ALL_STEPS,
    BUNDLE,
    CHAINS,
    FIRST_ROW,
    JOB_ROWS,
    MIX,
    POSITION,
    ROW,
    SCORE,
    TOKENS,
    WEIGH,
)
from tokenglass.kernels.source.arithmetic import exp, f32, float16_bits, largest, round_up, total
from tokenglass.kernels.source.lanes import WIDE, each_value
from tokenglass.kernels.source.language import Floats, Ints, export, float_from_bits, floats, halves, inner, ints
from tokenglass.kernels.source.rowwise import copy
from tokenglass.kernels.source.tiles import ROWS, tile
from tokenglass.kernels.source.vectors import PANEL


@inner
def head_offsets(offset: int, group: int, groups: int, size: int, slots: int) -> tuple[int, int]:
    """Where one head's keys and its values begin in a page, in cells. Its layer begins at `offset`."""
    keys, values = round_up(slots, PANEL) * size, round_up(size, PANEL) * slots
    return offset + group * keys, offset + groups * keys + group * values


@inner
def portion(count: int, part: int, parts: int) -> range:
    return range(count * part // parts, count * (part + 1) // parts)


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
        """Write one head's keys and values into each row's page. `table` is PAGES or WINDOW_PARTS."""
        group, first, narrowed = job % groups, job // groups * JOB_ROWS, cells(scratch)
        keys, values = head_offsets(offset, group, groups, size, slots)
        for r in range(first, min(first + JOB_ROWS, count[0])):
            position, source = rows[r * ROW + POSITION], r * stride + group * size
            page, slot = cells(ints(rows[r * ROW + table])[position // slots]), position % slots
            key, value, out = k + source, v + source, page + (keys + slot // PANEL * size * PANEL + slot % PANEL)
            for j in range(size):
                narrowed[j] = narrow(key[j])
            for j in range(size):
                out[j * PANEL] = narrowed[j]
            for feature in range(0, size, PANEL):
                strip, out = value + feature, page + (values + feature * slots + slot * PANEL)
                for j in range(min(PANEL, size - feature)):
                    out[j] = narrow(strip[j])
        return 0

    @inner
    def score(
        queries: Floats, groups: int, lines: int, size: int, pages: Ints, keys: int, slots: int, which: range, end: int,
        scores: Floats, stride: int,
    ) -> None:  # fmt: skip
        """scores[group, line, t] = queries[group, line] . key[group, t], for the positions of some pages.

        Pages ascend, so each overwrites what the last one's padding left.
        """
        for page in which:
            hop, first = to_next_page(pages, page, slots, end), page * slots
            for group in range(groups):
                for slot in range(0, min(slots, end - first), PANEL):
                    panel = cells(pages[page]) + (keys + (group * round_up(slots, PANEL) + slot) * size)
                    for r in range(0, lines, ROWS):
                        line = group * lines + r
                        out = scores + (line * stride + first + slot)
                        product(min(ROWS, lines - r), queries + line * size, size, panel, hop, out, stride, size)

    @inner
    def mix(
        weights: Floats, stride: int, lines: int, count: int, pages: Ints, values: int, slots: int,
        begin: int, end: int, sums: Floats, strips: range, in_head: int,
    ) -> None:  # fmt: skip
        """sums[strip, r] += weights[group, r, t] * value[strip, t] for `count` of the lines, and t in [begin, end).

        Each sum is one chain, carried from page to page. A key head has `in_head` strips.
        """
        while begin < end:
            page, slot = begin // slots, begin % slots
            depth, hop = min(slots - slot, end - begin), to_next_page(pages, page, slots, end)
            for strip in strips:
                panel = cells(pages[page]) + (values + (strip * slots + slot) * PANEL)
                for r in range(0, count, ROWS):
                    row = weights + ((strip // in_head * lines + r) * stride + begin)
                    out = sums + (strip * lines + r) * PANEL
                    carried_product(min(ROWS, count - r), row, stride, panel, hop, out, PANEL, depth)
            begin += depth

    @export(f"attend_{kind}")
    def attend(
        job: int, scratch: Floats, step: int, parts: int, count: Ints, bundles: Ints, rows: Ints,
        q: Floats, y: Floats, q_stride: int, table: int, offset: int, groups: int, size: int, slots: int,
        share: int, scale: int, window: int, sinks: Floats, capture: Ints, shared: Floats, shared_stride: int,
    ) -> int:  # fmt: skip
        """Attention for a bundle of consecutive tokens. `share` query heads use each key head.

        With ALL_STEPS a job is one key head. Otherwise it is one of `parts` of one step, for all the key heads: SCORE
        is cut by position, WEIGH by line and MIX by feature, so no sum is cut. The scores then lie in `shared`.
        If `capture[0]` is an address, the weights are also written there, as [rows][heads][capture[1]].
        """
        part, bundle = job // count[0], bundles + job % count[0] * BUNDLE
        first_row, tokens = bundle[FIRST_ROW], bundle[TOKENS]
        start, pages = rows[first_row * ROW + POSITION], ints(rows[first_row * ROW + table])
        lines, in_head = tokens * share, round_up(size, PANEL) // PANEL  # a line is one query head of one token
        stride = round_up(start + tokens + WIDE, 2 * CHAINS) + CHAINS  # an odd number of cache lines
        first_group, own, totals = 0, groups, shared + first_row * shared_stride
        if step == ALL_STEPS:
            first_group, own, part, parts, totals = part, 1, 0, 1, scratch + lines * in_head * PANEL
        scores, first_head = totals + round_up(own * lines, CHAINS), first_group * share
        keys, values = head_offsets(offset, first_group, groups, size, slots)

        if step & SCORE:
            for line in range(own * lines):
                head = first_head + line // lines * share + line % share
                copy(size, scratch + line * size, q + ((first_row + line % lines // share) * q_stride + head * size))
            first_page = max(0, start + 1 - window) // slots
            some = portion((start + tokens + slots - 1) // slots - first_page, part, parts)
            which = range(first_page + some.start, first_page + some.stop)
            score(scratch, own, lines, size, pages, keys, slots, which, start + tokens, scores, stride)

        for line in portion(own * lines if step & WEIGH else 0, part, parts):
            token, head = line % lines // share, first_head + line // lines * share + line % share
            row, end = scores + line * stride, start + token + 1
            weigh(row, max(0, end - window), end, float_from_bits(scale), sinks + head, totals + line)
            if capture[0]:
                out = floats(capture[0]) + ((first_row + token) * groups * share + head) * capture[1]
                for t in range(max(0, end - window), end):
                    out[t] = f32(row[t] / totals[line])

        if step & MIX:
            strips = portion(own * in_head, part, parts)
            for j in range(strips.start * lines * PANEL, strips.stop * lines * PANEL):
                scratch[j] = 0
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
                weights, sums = scores + line * stride, scratch + line * PANEL
                mix(weights, stride, lines, many, pages, values, slots, begin, end, sums, strips, in_head)
            for strip in strips:
                group, feature = strip // in_head, strip % in_head * PANEL
                for line in range(lines):
                    head, divisor = first_head + group * share + line % share, totals[group * lines + line]
                    sums = scratch + (strip * lines + line) * PANEL
                    out = y + ((first_row + line // share) * q_stride + head * size + feature)
                    for j in range(min(PANEL, size - feature)):
                        out[j] = sums[j] / divisor
        return 0


_define("float32", floats, unchanged)
_define("float16", halves, float16_bits)
