import sys

import psutil
import pytest

from tokenglass.kernels.memory import Arena
from tokenglass.kernels.pages import CachedLayer, Page, PageShape


@pytest.mark.skipif(sys.platform != "linux", reason="pages share blocks only where there are huge pages")
def test_a_page_gives_its_memory_back_while_its_neighbours_live():
    shape, arena = PageShape((CachedLayer(5, 64),) * 37, 32), Arena()
    pages = [Page(shape, arena) for _ in range(20)]
    for number, page in enumerate(pages):
        page.data[:] = number
    before = psutil.Process().memory_info().rss
    del pages[::2]
    assert before - psutil.Process().memory_info().rss > 9 * shape.bytes
    assert [(page.data.min(), page.data.max()) for page in pages] == [(n, n) for n in range(1, 20, 2)]
