import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep compiled test kernels out of the user's cache."""
    os.environ["TREADLE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def pytest_addoption(parser):
    parser.addoption(
        "--whole-library",
        action="store_true",
        help="with -m conformance, test every published kernel and not only a quick share",
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--whole-library"):
        config.hook.pytest_deselected(items=[x for x in items if "whole_library" in x.keywords])
        items[:] = [item for item in items if "whole_library" not in item.keywords]
