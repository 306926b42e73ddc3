"""What MetaDrive needs of the machine."""

import importlib
import importlib.metadata
import importlib.util
import re
import sys

from parenv.errors import require_extra

VERSION = "0.4.3"
"""The one release whose internals `parenv.envs.metadrive.internals` is written and tested against."""


def require_metadrive() -> None:
    """Import MetaDrive, or raise one line that says what stops it."""
    if sys.version_info >= (3, 12) and importlib.util.find_spec("metadrive") is None:
        raise ModuleNotFoundError(
            f"MetaDrive does not support Python {sys.version_info[0]}.{sys.version_info[1]}: "
            "make an environment with Python 3.11, and run `pip install '.[metadrive]'` there",
            name="metadrive",
        )
    require_extra("metadrive", "metadrive")
    try:
        found = importlib.metadata.version("metadrive-simulator")
    except importlib.metadata.PackageNotFoundError:
        found = f"a copy that pip did not install, {getattr(importlib.util.find_spec('metadrive'), 'origin', None)}"
    if found != VERSION:
        raise ImportError(
            f"parenv works with MetaDrive {VERSION}, but found {found}: "
            f"run `pip install metadrive-simulator=={VERSION}`, on Python 3.11"
        )
    try:
        importlib.import_module("metadrive")
    except ImportError as error:
        if library := re.search(r"(lib[\w.+-]+): cannot open shared object", str(error)):
            raise ImportError(
                f"MetaDrive needs the system library {library[1]}, even with no display: "
                "on Debian or Ubuntu, run `apt-get install libgl1 libglib2.0-0`"
            ) from None
        if (error.name or "").startswith("pygame"):  # removing either pygame or pygame-ce takes the other's files
            raise ImportError(f"MetaDrive needs pygame ({error}): run `pip install --force-reinstall pygame`") from None
        raise
