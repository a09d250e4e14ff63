import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep compiled test kernels out of the user's cache."""
    os.environ["TREADLE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
