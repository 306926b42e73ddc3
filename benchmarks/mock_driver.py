"""A mock CUDA driver with one H100, under which parenv and numba-cuda compile and launch kernels as they would on it.

The driver's functions are Python methods. A few lines of C, built as `libcuda.so.1`, hand them out to the CUDA
libraries. It needs Linux and a C compiler, and it stays in a process for good, so give it a process of its own.
"""

import contextlib
import ctypes
import itertools
import os
import subprocess
import tempfile
import traceback
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_uint, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

SHIM = """
void *(*find)(const char *name);
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
    *function = find(name);
    if (status) *status = 0;
    return 0;
}
"""
STREAM = 0x5000
"""The handle of what the mock reports as torch's current stream."""
CONTEXT = 0x1000
COMPUTE_CAPABILITY = {75: 9, 76: 0}
"""The major and minor version, by their numbers in `CUdevice_attribute`."""
DriverFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
"""No function that is mocked here needs more than its first three arguments."""


class LaunchConfig(ctypes.Structure):
    """The start of `CUlaunchConfig`."""

    _fields_ = (("grid", c_uint * 3), ("block", c_uint * 3), ("shared_memory", c_uint), ("stream", c_void_p))


class MockDriver:
    """Every driver function succeeds, and those that have no method here do nothing else. Kernels are not run."""

    installed: "MockDriver | None" = None
    """This keeps the driver alive, since the CUDA libraries hold only the addresses of its callbacks."""

    def __init__(self) -> None:
        self.kernel_names: list[str] = []
        """A kernel's handle is its place here, counted from 1."""
        self._library_handles = itertools.count(1)
        self._callbacks: list[Any] = []
        self._find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._address_of)

    def install(self) -> None:
        """Make `device="cuda"` give games that live in the host's memory and launch through this driver."""
        MockDriver.installed = self
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "libcuda.so.1")
            command = ["cc", "-xc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", str(path), "-"]
            subprocess.run(command, input=SHIM, text=True, check=True)
            self._library = ctypes.CDLL(str(path))  # From now on, whoever asks for that name gets this library.
            c_void_p.in_dll(self._library, "find").value = ctypes.cast(self._find, c_void_p).value
            os.environ["NUMBA_CUDA_DRIVER"] = str(path)
            from numba import cuda

            cuda.current_context()
        from parenv.envs.jit.cuda import binding

        binding.open_device = lambda _: torch.device("cpu")
        torch.cuda.device = contextlib.nullcontext
        torch.cuda.current_stream = lambda _: SimpleNamespace(cuda_stream=STREAM)

    def _address_of(self, name: bytes) -> int | None:
        if name == b"cuGetProcAddress":
            return ctypes.cast(self._library.cuGetProcAddress_v2, c_void_p).value
        method: Callable[..., None] = getattr(self, name.decode(), lambda *_: None)
        self._callbacks.append(DriverFunction(lambda *arguments: self._status_of(method, arguments)))
        return ctypes.cast(self._callbacks[-1], c_void_p).value

    @staticmethod
    def _status_of(method: Callable[..., None], arguments: tuple[int, ...]) -> int:
        try:
            method(*arguments)
        except BaseException:  # ctypes would print the exception and go on.
            traceback.print_exc()
            os._exit(1)
        return 0

    def cuDriverGetVersion(self, version: int, *_: int) -> None:
        self._library.cuDriverGetVersion(c_void_p(version))

    def cuDeviceGetCount(self, count: int, *_: int) -> None:
        c_int.from_address(count).value = 1

    def cuDeviceGet(self, device: int, *_: int) -> None:
        c_int.from_address(device).value = 0

    def cuDeviceGetName(self, name: int, *_: int) -> None:
        ctypes.memmove(name, b"H100\0", 5)

    def cuDeviceGetAttribute(self, value: int, attribute: int, *_: int) -> None:
        c_int.from_address(value).value = COMPUTE_CAPABILITY.get(c_int(attribute).value, 1)

    def cuCtxGetCurrent(self, context: int, *_: int) -> None:
        c_void_p.from_address(context).value = CONTEXT

    def cuLibraryLoadData(self, library: int, *_: int) -> None:
        c_void_p.from_address(library).value = next(self._library_handles)

    def cuLibraryGetKernel(self, kernel: int, _: int, name: int) -> None:
        self.kernel_names.append(ctypes.string_at(name).decode())
        c_void_p.from_address(kernel).value = len(self.kernel_names)

    cuCtxGetDevice = cuDeviceGet
    cuDevicePrimaryCtxRetain = cuCtxGetCurrent
