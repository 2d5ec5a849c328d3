"""Checking that one model can draft for another, and setting it up beside it."""

import os
from dataclasses import replace

import numpy as np

from tokenglass.api.bench import Work
from tokenglass.api.load_plan import LoadPlan, Variant, plan_load
from tokenglass.api.names import model_name, table_path
from tokenglass.base.errors import InputError
from tokenglass.base.notices import announce
from tokenglass.checkpoints.finding import find_checkpoint
from tokenglass.engine.draft_model import DraftModel
from tokenglass.engine.loop import Engine
from tokenglass.models.transformer import Transformer
from tokenglass.models.weights import kinds_in_memory

MOST_UNLIKE = 0.01  # of the tokens: a base model and its tuned one may name a few special ones differently
PASS_OVERHEAD = 40e6  # what a pass and its sampling cost besides the weights, in bytes read
TOO_COSTLY = 0.4


def plan_draft(name: str | os.PathLike[str], target: LoadPlan, *, skip_memory_check: bool = False) -> LoadPlan:
    """Plan a draft model. Its precision reaches no result, so float weights become 8-bit ones where they can."""
    if target.headless:
        raise InputError(f"{target.checkpoint.name} is an embedding model, so nothing drafts for it. Leave draft out.")
    if table_path(name := model_name(name)):
        raise InputError(f"{name} is a table model, which cannot draft. Give a small transformer.")
    plan = plan_load(find_checkpoint(name, None), Variant(cache_type="float16"), skip_memory_check=skip_memory_check)
    ours, theirs = target.language.tokenizer, plan.language.tokenizer
    unlike = sum(token not in theirs.ids or ours.token(token) != theirs.token(token) for token in ours.ids)
    if plan.headless or unlike > MOST_UNLIKE * len(ours.ids):
        cause = "it is an embedding model" if plan.headless else f"{unlike:,} of {len(ours.ids):,} tokens differ"
        raise InputError(
            f"{name} cannot draft for {target.checkpoint.name}: {cause}. Give a smaller model with the same vocabulary."
        )
    try:
        return replace(plan, kinds=kinds_in_memory(plan.weight_map, "q8"))
    except InputError:
        return plan


def draft_model(plan: LoadPlan, engine: Engine, small: Transformer, large: Transformer) -> DraftModel:
    """`engine` runs `small`. The two models get one pool of threads, or each pool would spin while the other works."""
    small.pool = large.pool = max(small.pool, large.pool, key=lambda pool: len(pool.scratch))
    cost = (Work.of(small, 1).bytes_read + PASS_OVERHEAD) / (Work.of(large, 1).bytes_read + PASS_OVERHEAD)
    if cost > TOO_COSTLY:
        announce(f"The draft takes about {cost:.0%} of the model's time for a token, so it can save little or none.")
    width = min(small.vocabulary, large.vocabulary)
    return DraftModel(engine, np.array(sorted(n for n in plan.language.tokenizer.ids if n < width), np.intp), cost)
