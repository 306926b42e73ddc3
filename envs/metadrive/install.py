"""Install MetaDrive into this Python's environment.

MetaDrive declares that it needs a Python older than 3.12, and it pins a Panda3D that has no wheels for newer ones. It
runs on them all the same. pip's `--ignore-requires-python` would apply to every dependency too, so this command
installs MetaDrive alone with that option, and then installs its dependencies without it.
"""

import argparse
import importlib
import importlib.metadata
import importlib.util
import re
import subprocess
import sys

from parenv.console import plain_errors
from parenv.envs.metadrive.requirements import DISTRIBUTION, INSTALL_COMMAND, VERSION, require_metadrive

PANDA3D = "panda3d==1.10.13" if sys.version_info < (3, 12) else "panda3d==1.10.16"
MPMATH = "mpmath>=1.3"
"""parenv needs this to export a map."""


def main() -> None:
    """Run the command."""
    argparse.ArgumentParser(INSTALL_COMMAND, description=__doc__).parse_args()
    if importlib.util.find_spec("pip") is None:
        raise ModuleNotFoundError("this environment has no pip: run `python -m ensurepip`, and then this command again")
    _pip_install("--no-deps", "--ignore-requires-python", f"{DISTRIBUTION}=={VERSION}")
    # pip would report the deliberate changes to MetaDrive's requirements as errors.
    _pip_install("--prefer-binary", "--no-warn-conflicts", *_dependencies())
    require_metadrive()
    print(f"MetaDrive {VERSION} is installed.")


def _dependencies() -> list[str]:
    """Return the installed MetaDrive's requirements, changed to suit this environment."""
    declared = [each for each in importlib.metadata.requires(DISTRIBUTION) or () if "extra ==" not in each]
    by_name = {re.split(r"[^\w.-]", each)[0]: each for each in declared}
    by_name["panda3d"] = PANDA3D
    # OpenCV and SciPy could otherwise bring in a NumPy that is too new for the installed Numba.
    by_name["numpy"] = f"numpy=={importlib.metadata.version('numpy')}"
    # pygame and pygame-ce overwrite each other's files. Either one will do, and the train extra uses pygame-ce.
    del by_name["pygame"]
    if importlib.util.find_spec("pygame") is None:
        by_name["pygame-ce"] = "pygame-ce"
    return [*by_name.values(), MPMATH]


def _pip_install(*args: str) -> None:
    if subprocess.call([sys.executable, "-m", "pip", "install", *args]):
        raise OSError(f"pip failed for the reason given above; fix that, and run `{INSTALL_COMMAND}` again")
    importlib.invalidate_caches()


if __name__ == "__main__":
    with plain_errors():
        main()
