"""Sending rows to experts and back. A row's result depends on no other row: sorting only lets them share a product."""

import numpy as np

from tokenglass.kernels.layout import CHAINS, EXPERT, FIRST_ROW, GROUPS, JOB_ROWS, ROUTE, ROUTED, TOKENS
from tokenglass.kernels.source.arithmetic import exp, largest, round_up, total
from tokenglass.kernels.source.lanes import Lanes, each_value
from tokenglass.kernels.source.language import Floats, Ints, call_at, export, float_from_bits, ints
from tokenglass.kernels.source.rowwise import copy, rows_of

relative_odds = each_value(lambda score, top: exp(score - top))


@export("route")
def route(
    job: int, scratch: Floats, count: Ints, scores: Floats, stride: int, chosen: Ints, weights: Floats,
    factors: Floats, experts: int, used: int, among_chosen: int,
) -> int:  # fmt: skip
    """List each row's best experts in ascending order, with their softmax weights. A tie goes to the lowest."""
    padded = round_up(experts, CHAINS)
    odds, taken = scratch, scratch + padded
    for r in rows_of(job, count):
        row = scores + r * stride
        for e in range(padded):
            odds[e], taken[e] = row[e] if e < experts else np.float32(-np.inf), 0
        relative_odds(padded, odds, odds, largest(odds, padded))
        for _ in range(used):
            best = -1
            for e in range(experts):
                if not taken[e] and (best < 0 or row[e] > row[best]):
                    best = e
            taken[best] = 1
        for e in range(experts if among_chosen else 0):
            odds[e] *= taken[e]
        whole, n = total(odds, padded), r * used
        for e in range(experts):
            if taken[e]:
                chosen[n], weights[n] = e, odds[e] / whole * factors[e]
                n += 1
    return 0


@export("sort_routes")
def sort_routes(
    job: int, free: Ints, count: Ints, chosen: Ints, experts: int, used: int, totals: Ints, groups: Ints, places: Ints
) -> int:
    """Give each choice a place, so that an expert's rows lie together, and list the experts that have any."""
    for e in range(experts):
        free[e] = 0
    for n in range(count[0] * used):
        free[chosen[n]] += 1
    totals[ROUTED], totals[GROUPS] = 0, 0
    for e in range(experts):
        rows, free[e] = free[e], totals[ROUTED]
        if rows:
            group = groups + totals[GROUPS] * ROUTE
            group[FIRST_ROW], group[TOKENS], group[EXPERT] = free[e], rows, e
            totals[ROUTED] += rows
            totals[GROUPS] += 1
    for n in range(count[0] * used):
        places[n] = free[chosen[n]]
        free[chosen[n]] += 1
    return 0


@export("dispatch")
def dispatch(
    job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int,
    places: Ints, used: int, width: int,
) -> int:  # fmt: skip
    for r in rows_of(job, count):
        for n in range(r * used, (r + 1) * used):
            copy(width, y + places[n] * y_stride, x + r * x_stride)
    return 0


@export("linear_experts")
def linear_experts(
    job: int, scratch: int, totals: Ints, groups: int, linear: int, x: int, x_stride: int, y: int, y_stride: int,
    w: int, w_stride: int, edges: int, depth: int, across: int,
) -> int:  # fmt: skip
    """Call the ordinary product at `linear` for one expert's rows and one of `across` jobs. Pointers are numbers."""
    panels = ints(edges)[across]
    if job // across < totals[GROUPS]:
        entry = groups + 8 * ROUTE * (job // across)
        group, count = ints(entry), entry + 8 * TOKENS
        x, y = x + 4 * group[FIRST_ROW] * x_stride, y + 4 * group[FIRST_ROW] * y_stride
        w, blocks = w + group[EXPERT] * panels * w_stride, (group[TOKENS] + JOB_ROWS - 1) // JOB_ROWS
        for n in range(job % across * blocks, (job % across + 1) * blocks):
            call_at(linear, n, scratch, count, x, x_stride, y, y_stride, w, w_stride, edges, depth)
    return 0


@export("add_by_expert")
def add_by_expert(
    job: int, scratch: Floats, count: Ints, biases: Floats, y: Floats, y_stride: int,
    chosen: Ints, places: Ints, used: int, width: int,
) -> int:  # fmt: skip
    """Add to each routed row its expert's row of `biases`."""
    for r in rows_of(job, count):
        for n in range(r * used, (r + 1) * used):
            bias, out = biases + chosen[n] * width, y + places[n] * y_stride
            for j in range(width):
                out[j] += bias[j]
    return 0


def _clamped_swiglu(gate: Lanes, up: Lanes, gain: Lanes, limit: Lanes) -> Lanes:
    gate, up = gate.unless(gate, ">", limit, limit), up.unless(up, ">", limit, limit).unless(up, "<", -limit, -limit)
    return gate / (exp(-(gate * gain)) + 1) * (up + 1)


swiglu_of = each_value(_clamped_swiglu)


@export("clamped_swiglu")
def clamped_swiglu(
    job: int, scratch: Floats, count: Ints, gate: Floats, gate_stride: int, up: Floats, up_stride: int,
    width: int, gain: int, limit: int,
) -> int:  # fmt: skip
    for r in rows_of(job, count):
        row = gate + r * gate_stride
        swiglu_of(width, row, row, up + r * up_stride, float_from_bits(gain), float_from_bits(limit))
    return 0


@export("combine")
def combine(
    job: int, scratch: Floats, count: Ints, x: Floats, x_stride: int, y: Floats, y_stride: int,
    places: Ints, weights: Floats, used: int, width: int,
) -> int:  # fmt: skip
    """y = the weighted sum of a row's experts' outputs, in ascending order of expert."""
    for r in rows_of(job, count):
        out = y + r * y_stride
        for j in range(width):
            out[j] = 0
        for n in range(r * used, (r + 1) * used):
            row, weight = x + places[n] * x_stride, weights[n]
            for j in range(width):
                out[j] += row[j] * weight
    return 0
