import pytest

from parenv.envs.metadrive import parallel_env
from tests.helpers import HAS_METADRIVE


@pytest.fixture(autouse=True)
def _needs_metadrive():
    if not HAS_METADRIVE:
        pytest.skip("needs `python -m parenv.envs.metadrive.install`")


@pytest.fixture
def make():
    """`parallel_env`, which first closes the env that it made before."""
    made = []

    def make(*args, **kwargs):
        if made:
            made[-1].close()
        made.append(parallel_env(*args, **kwargs))
        return made[-1]

    yield make
    if made:
        made[-1].close()
