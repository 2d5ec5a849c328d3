"""How a pass is cut into jobs."""

import numpy as np
import pytest

from tokenglass.kernels import layout
from tokenglass.kernels.batch import Feed
from tokenglass.kernels.matrix import Matrix
from tokenglass.kernels.memory import Arena
from tokenglass.kernels.pages import CachedLayer, Page, PageShape
from tokenglass.kernels.program import Program


@pytest.mark.parametrize("threads", [1, 2, 7, 64])
def test_the_jobs_of_a_product_cover_each_panel_once_and_end_with_a_short_one(threads):
    p = Program(1, 1, 1, PageShape((), 1), threads=threads)
    for panels in (1, 2, 5, 30, 257, 4008):
        edges = p.job_edges(panels, 0)
        assert (edges[0], edges[-1], edges[-1] - edges[-2]) == (0, panels, 1)
        assert 1 <= np.diff(edges).min() <= np.diff(edges).max() <= layout.MOST_JOB_PANELS


@pytest.mark.parametrize("threads", [8, 32])
def test_one_token_of_an_8b_layer_gives_each_thread_a_job_in_attention_and_every_product(threads):
    shape, arena = PageShape((CachedLayer(8, 128),), 32, "float16"), Arena()
    p = Program(1, 1, 2048, shape, 4, threads)
    x, y = p.buffer(4096), p.buffer(4096)
    p.attend(0, x, y, 1.0)
    for outputs in (1024, 4096, 14336):
        p.linear(x, (Matrix("bfloat16", outputs, 4096, arena), p.buffer(outputs)))
    p.batch.load([Feed([0] * 2048, 2047, 2048, 1, [Page(shape)] * 64)])
    whole, *staged = p.operations()[:, layout.JOBS]
    assert (whole, len(staged)) == (0, 6)
    assert min(staged) >= threads
