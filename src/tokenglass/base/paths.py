"""The folders in which tokenglass keeps things."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Compiled kernels, packed weights, file hashes and hub listings: all safe to delete."""
    return Path(os.environ.get("TOKENGLASS_CACHE") or platformdirs.user_cache_dir("tokenglass")).expanduser()


def data_folder() -> Path:
    """The folder of the store, which cannot be made again."""
    given = os.environ.get("TOKENGLASS_HOME")
    return Path(given or platformdirs.user_data_dir("tokenglass", appauthor=False)).expanduser()
