import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and torch's idle threads spin
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it, as its children would
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
CLUSTER = pytest.StashKey()


def pytest_collection_finish():
    """By now torch and the rest have made millions of objects, which every full collection would walk again."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs CUDA")
    if item.get_closest_marker("ray") and CLUSTER not in item.config.stash:
        from benchmarks.loopback import TwoNodes

        item.config.stash[CLUSTER] = TwoNodes()


def pytest_runtest_teardown(item, nextitem):
    if CLUSTER in item.config.stash and not (nextitem and nextitem.get_closest_marker("ray")):
        item.config.stash[CLUSTER].close()
        del item.config.stash[CLUSTER]


def pytest_collection_modifyitems(items):
    """The tests on Ray come together, and share a cluster. Other tests fork, which is not safe beside its threads."""
    items.sort(key=lambda item: item.get_closest_marker("ray") is not None)


@pytest.fixture
def two_nodes(request):
    return request.config.stash[CLUSTER]
