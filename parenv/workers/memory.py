"""Maps the memory that holds a vector env's arrays.

Shared memory has no name in any file system, so it cannot outlive the processes, and /dev/shm does not limit it.
"""

import errno
import mmap

from parenv.limits import file_size_hint, format_bytes, tightest_memory_limit
from parenv.system import SYSTEM
from parenv.system.base import MemoryHandle


def map_memory(nbytes: int, shared: MemoryHandle | None = None) -> mmap.mmap:
    """Map `nbytes` of a shared block, or by default of private memory.

    Raises:
        MemoryError: The system refused. The message names the limit, and says what to do.
    """
    try:
        if shared is None:
            return mmap.mmap(-1, max(nbytes, 1), access=mmap.ACCESS_COPY)
        return SYSTEM.map_shared_memory(shared, max(nbytes, 1))
    except OSError as error:
        if error.errno == errno.EFBIG:
            cause = "shared memory counts as a file"
            hint = f"{file_size_hint()}, use fewer envs, or use SubprocVecEnv with shared_memory=False"
        elif error.errno == errno.ENOMEM:
            name = tightest_memory_limit().name
            cause = "there is too little memory"
            hint = f"raise {name}, or use fewer envs" if name else "use fewer envs or smaller observations"
        else:
            raise
        raise MemoryError(f"cannot map {format_bytes(nbytes)} for the envs, because {cause}; {hint}") from None
