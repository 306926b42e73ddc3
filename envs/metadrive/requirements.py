"""Checks that MetaDrive is installed, and can be imported on this machine."""

import importlib
import importlib.metadata
import importlib.util
import re

DISTRIBUTION = "metadrive-simulator"
VERSION = "0.4.3"
"""The one release whose internals `parenv.envs.metadrive.internals` is written and tested against."""
INSTALL_COMMAND = "python -m parenv.envs.metadrive.install"


def require_metadrive(*modules: str) -> None:
    """Import MetaDrive, and any other `modules` that are installed with it.

    Raises:
        ImportError: MetaDrive is missing, is another version, or lacks a library. The message says what to run.
    """
    if (spec := importlib.util.find_spec("metadrive")) is None:
        raise ModuleNotFoundError(f"MetaDrive is not installed: run `{INSTALL_COMMAND}`", name="metadrive")
    try:
        found = importlib.metadata.version(DISTRIBUTION)
    except importlib.metadata.PackageNotFoundError:
        found = f"a copy that pip did not install, {spec.origin}"
    if found != VERSION:
        raise ImportError(f"parenv works with {DISTRIBUTION}=={VERSION}, but found {found}: run `{INSTALL_COMMAND}`")
    try:
        for module in ("metadrive", *modules):
            importlib.import_module(module)
    except ImportError as error:
        if library := re.search(r"(lib[\w.+-]+): cannot open shared object", str(error)):
            raise ImportError(
                f"MetaDrive needs the system library {library[1]}, even with no display: "
                "on Debian or Ubuntu, run `apt-get install libgl1 libglib2.0-0`"
            ) from None
        if (error.name or "").startswith("pygame"):  # removing either pygame or pygame-ce takes the other's files
            raise ImportError(
                f"MetaDrive needs pygame ({error}): run `pip install --force-reinstall pygame-ce`"
            ) from None
        if isinstance(error, ModuleNotFoundError):
            raise ModuleNotFoundError(
                f"MetaDrive's installation lacks {error.name}: run `{INSTALL_COMMAND}`", name=error.name
            ) from None
        raise
