"""With this folder on PYTHONPATH, every interpreter on Linux, workers included, imports parenv as it would on macOS."""

import multiprocessing.connection  # noqa: F401
import os
import sys

# Other libraries must still see Linux, so they are imported first.
import cloudpickle  # noqa: F401
import gymnasium  # noqa: F401
import psutil  # noqa: F401

for name in ("memfd_create", "sched_getaffinity", "sched_setaffinity"):
    vars(os).pop(name, None)
sys.platform = "darwin"
try:
    import parenv  # noqa: F401
finally:
    sys.platform = "linux"
