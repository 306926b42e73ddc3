"""Memory that the parent shares with its workers.

It has no name in any file system, so it cannot outlive the processes, and the size of /dev/shm does not limit it.
"""

import contextlib
import errno
import mmap
from collections.abc import Iterator, Sequence

from parenv.limits import file_size_remedy, format_bytes, tightest_memory_limit
from parenv.system import SYSTEM, MemoryHandle

NUM_REGIONS = 4


def private_memory(nbytes: int) -> mmap.mmap:
    with _naming_the_limit(nbytes):
        return mmap.mmap(-1, max(nbytes, 1), access=mmap.ACCESS_COPY)


class SharedRegions:
    """Numbered regions, each of which any process that has the `handles` can map.

    Each is a file of its own and no larger than it needs to be, because `ulimit -f` applies to files in memory too.
    """

    def __init__(self, handles: Sequence[MemoryHandle]) -> None:
        self.handles = handles

    @classmethod
    def create(cls) -> "SharedRegions":
        handles = []
        with contextlib.ExitStack() as on_failure:
            for _ in range(NUM_REGIONS):
                handles.append(SYSTEM.create_shared_memory())
                on_failure.callback(SYSTEM.close_shared_memory, handles[-1])
            on_failure.pop_all()
        return cls(handles)

    def map(self, region: int, nbytes: int) -> mmap.mmap:
        with _naming_the_limit(nbytes):
            return SYSTEM.map_shared_memory(self.handles[region], max(nbytes, 1))

    def close(self) -> None:
        """Mapped regions stay valid for as long as any array refers to them."""
        for handle in self.handles:
            SYSTEM.close_shared_memory(handle)


@contextlib.contextmanager
def _naming_the_limit(nbytes: int) -> Iterator[None]:
    """Turn the system's refusal to map `nbytes` into a `MemoryError` that names the limit and the remedy."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.EFBIG:
            cause = "shared memory counts as a file"
            remedy = f"{file_size_remedy()}, use fewer envs, or use SubprocVecEnv with shared_memory=False"
        elif error.errno == errno.ENOMEM:
            name = tightest_memory_limit().name
            cause = "there is too little memory"
            remedy = f"raise {name}, or use fewer envs" if name else "use fewer envs or smaller observations"
        else:
            raise
        raise MemoryError(f"cannot map {format_bytes(nbytes)} for the envs, because {cause}; {remedy}") from None
