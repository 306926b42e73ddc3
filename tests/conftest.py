import gc
import os
import signal
import sys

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


@pytest.fixture(scope="session", autouse=True)
def own_scene_cache(tmp_path_factory):
    os.environ["PARENV_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def pytest_collection_finish(session):
    # By now torch and the rest have made millions of objects, which every full collection would walk again.
    gc.freeze()
    gc.set_threshold(50_000)
    if any(item.get_closest_marker("gpu") for item in session.items):
        sys.modules["torch"].cuda.is_available()  # CUDA reads which GPUs are visible once, so it does before any test.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Hide the GPUs from a test that is not marked for one, and from its processes, so that it runs alike anywhere."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("gpu"):
            patch.setenv("CUDA_VISIBLE_DEVICES", "-1")
            if torch := sys.modules.get("torch"):
                patch.setattr(torch.cuda, "is_available", lambda: False)
                patch.setattr(torch.cuda, "device_count", lambda: 0)
        return (yield)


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
