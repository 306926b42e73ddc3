"""Memory that the parent shares with its workers.

It has no name in any file system, so it cannot outlive the processes, and the size of /dev/shm does not limit it.
"""

import mmap
import os
import sys
import tempfile
import uuid

REGION_STRIDE = 2**37
"""Regions lie this far apart in one sparse file. It is more than `limits.MAX_BATCH_BYTES`."""
NUM_REGIONS = 4


def private_memory(nbytes: int) -> mmap.mmap:
    return mmap.mmap(-1, max(nbytes, 1), access=mmap.ACCESS_COPY)


def anonymous_file() -> int:
    """The descriptor of an empty file that has no name."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("parenv")
    descriptor, path = tempfile.mkstemp(prefix="parenv-")
    os.unlink(path)
    return descriptor


class SharedRegions:
    """Numbered regions, each of which any process that has the `handle` can map."""

    def __init__(self, handle: int | str) -> None:
        self.handle = handle
        """A descriptor, or on Windows the stem of the regions' names."""

    @classmethod
    def create(cls) -> "SharedRegions":
        if sys.platform == "win32":
            return cls(f"parenv-{uuid.uuid4().hex}")
        descriptor = anonymous_file()
        os.ftruncate(descriptor, NUM_REGIONS * REGION_STRIDE)
        return cls(descriptor)

    def map(self, region: int, nbytes: int) -> mmap.mmap:
        if sys.platform == "win32":
            return mmap.mmap(-1, max(nbytes, 1), tagname=f"{self.handle}-{region}")
        return mmap.mmap(int(self.handle), max(nbytes, 1), offset=region * REGION_STRIDE)

    def close(self) -> None:
        """Mapped regions stay valid for as long as any array refers to them."""
        if isinstance(self.handle, int):
            os.close(self.handle)
