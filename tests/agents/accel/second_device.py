"""A second torch device that computes on the CPU, but keeps a GPU's rules about where tensors are.

Its tensors do not mix with the CPU's or become NumPy arrays, and it needs random generators of its own. Torch cannot
unregister a device, so `install` belongs in a process of its own.
"""

from collections import Counter
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "second"
aten = torch.ops.aten
COPYING = aten.copy_, aten._to_copy
INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
copies = Counter()
"""How many tensors have been copied "to the device" and "to the host"."""


class DeviceTensor(torch.Tensor):
    """A tensor that reports the second device, and keeps its values in the CPU tensor `storage_on_cpu`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        tensor.storage_on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return _run(operation, arguments, keywords or {})

    def __repr__(self):
        return f"DeviceTensor({self.storage_on_cpu!r})"

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        copy._is_param = isinstance(self, torch.nn.Parameter)
        return memo.setdefault(id(self), copy)

    def data_ptr(self):
        return self.storage_on_cpu.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("a tensor on the second device cannot become a NumPy array; call .cpu() first")
        return self.detach().cpu().numpy()


class Generator(torch.Generator):
    """A CPU generator that remembers which device it was made for."""

    for_the_device = {}  # noqa: RUF012
    """By their addresses in C++, since an operation gets a new Python object for its generator."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)
        if self._device.type == NAME:
            self.for_the_device[self._cdata] = self

    @property
    def device(self):
        return self._device


class _Factories(TorchDispatchMode):
    """Catches the calls that make a tensor on the device from none that is there, such as `zeros` and `to`."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        return _run(operation, arguments, keywords or {})


def install():
    """Register the device with torch for the rest of this process, and return it."""
    _setup_privateuseone_for_python_backend(NAME)
    torch.Generator = Generator
    torch.tensor = partial(_make_on_cpu_and_move, torch.tensor)  # These two bypass the dispatcher.
    torch.as_tensor = partial(_make_on_cpu_and_move, torch.as_tensor)
    torch.autograd.set_multithreading_enabled(False)
    _Factories().__enter__()
    return torch.device(NAME, 0)


def _make_on_cpu_and_move(make, *arguments, device=None, **keywords):
    tensor = make(*arguments, **keywords)
    return tensor if device is None else tensor.to(device)


def _run(operation, arguments, keywords):
    """Check an operation's devices, run it on the CPU, and put its results where a GPU's would be."""
    given = tree_leaves((arguments, keywords))
    on_device = {id(each.storage_on_cpu): each for each in given if isinstance(each, DeviceTensor)}
    if keywords.get("device") is not None:
        result_is_on_device = torch.device(keywords["device"]).type == NAME
        keywords = keywords | {"device": torch.device("cpu")}
    elif operation.overloadpacket is aten.copy_:
        result_is_on_device = isinstance(arguments[0], DeviceTensor)
    else:
        result_is_on_device = bool(on_device)

    for generator in (each for each in given if isinstance(each, torch._C.Generator)):
        if (generator._cdata in Generator.for_the_device) != result_is_on_device:
            raise RuntimeError(f"{operation} got a generator for another device")
    if operation.overloadpacket in COPYING:
        source = arguments[operation.overloadpacket is aten.copy_]
        if isinstance(source, DeviceTensor) != result_is_on_device and source.ndim:
            copies["to the device" if result_is_on_device else "to the host"] += 1
    elif on_device:
        _check_nothing_is_on_the_cpu(operation, arguments, given)

    plain_arguments, plain_keywords = tree_map_only(DeviceTensor, lambda it: it.storage_on_cpu, (arguments, keywords))
    result = operation(*plain_arguments, **plain_keywords)
    if not result_is_on_device:
        return result
    if torch.Tag.inplace_view in operation.tags:  # Such as `unsqueeze_`, which must reshape the wrapper too.
        return return_and_correct_aliasing(operation, arguments, keywords, arguments[0])
    if operation._schema.is_mutable:
        return tree_map_only(torch.Tensor, lambda it: on_device.get(id(it), it), result)
    return tree_map_only(torch.Tensor, DeviceTensor, result)


def _check_nothing_is_on_the_cpu(operation, arguments, given):
    """As on a GPU, a CPU tensor may be read if it is a scalar, or an index into a tensor that is on the device."""
    on_cpu = [each for each in given if isinstance(each, torch.Tensor) and not isinstance(each, DeviceTensor)]
    is_indexing = operation.overloadpacket in INDEXING and isinstance(arguments[0], DeviceTensor)
    indices = {id(index) for index in arguments[1]} if is_indexing else set()
    for tensor in on_cpu:
        is_written = operation._schema.is_mutable and tensor is arguments[0]
        if is_written or (tensor.ndim and id(tensor) not in indices):
            raise RuntimeError(f"{operation} got tensors on both the second device and the CPU")
