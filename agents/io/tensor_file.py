"""Safetensors files that are written whole, and that carry a checksum, which the format itself lacks."""

import errno
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from parenv.files import replacing
from parenv.system import SYSTEM

CHECKSUM = "checksum"
OLD_CHECKSUM = "crc32"
"""Files from before policy format 4 have this one, which leaves out the dtypes, the shapes and the metadata's keys."""


def write(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
    """Write `tensors` to `path`, whole or not at all."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    owners = {tensor.untyped_storage().data_ptr(): name for name, tensor in tensors.items()}
    for name in tensors.keys() - set(owners.values()):  # A file cannot have one tensor under two names.
        tensors[name] = tensors[name].clone()
    with replacing(path) as draft:
        try:
            safetensors.torch.save_file(tensors, draft, {**metadata, CHECKSUM: _checksum(tensors, metadata)})
        except SafetensorError as error:
            if found := re.search(r"os error (\d+)", str(error)):
                # On Windows the number is a Win32 code, which `OSError` translates when it is the fourth argument.
                number = OSError(int(found[1]), "", None, int(found[1])).errno or errno.EIO
                raise OSError(number, os.strerror(number)) from None
            raise


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return a file's tensors and metadata, after verifying its checksum. Call it within `errors.reading`."""
    with safe_open(path, "pt") as file:
        metadata = dict(file.metadata() or {})
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if not SYSTEM.replaces_open_files:
        # The tensors map the file, which would block the next save to it for as long as they live.
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    for key in metadata.keys() & {CHECKSUM, OLD_CHECKSUM}:
        if metadata[key] != _checksum(tensors, metadata, key):
            raise ValueError("its checksum is wrong")
    return tensors, metadata


def check_has_checksum(metadata: Mapping[str, str], required: bool = True) -> None:
    """Raise `ValueError` if a file whose format has a checksum has lost it."""
    if required and metadata.keys().isdisjoint({CHECKSUM, OLD_CHECKSUM}):
        raise ValueError("it has no checksum")


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str], kind: str = CHECKSUM) -> str:
    entries = sorted((key, text) for key, text in metadata.items() if key != kind)
    layouts = [(name, str(tensors[name].dtype), *tensors[name].shape) for name in sorted(tensors)]
    header = json.dumps([entries, layouts]) if kind == CHECKSUM else "".join(text for _, text in entries)
    total = zlib.crc32(header.encode())
    for name in sorted(tensors):
        total = zlib.crc32(name.encode(), total)
        if tensors[name].numel():
            total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
