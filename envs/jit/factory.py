"""Makes a compiled game's vector env, on the CPU or on a GPU."""

import re
from collections.abc import Callable
from typing import Any

from parenv.envs.jit.batch import PortableGame
from parenv.errors import require_extra
from parenv.make import make_compiled
from parenv.options import OPTION_NAMES, Options, check_count, check_keywords


def make_game(game: Callable[..., PortableGame], num_envs: int, backend: str, kwargs: dict[str, Any]) -> Any:
    """A `VecEnv`, or where `kwargs` name a CUDA device a `CudaVecEnv`."""
    device = str(kwargs.pop("device", "cpu"))
    if device == "cpu":
        return make_compiled(game, num_envs, backend, kwargs)
    if not re.fullmatch(r"cuda(:\d+)?", device):
        raise ValueError(f"a game's device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    check_count("num_envs", num_envs)
    options = Options.parse({name: kwargs.pop(name) for name in OPTION_NAMES & kwargs.keys()})
    check_keywords(game, kwargs)
    usual = vars(Options(copy=options.copy)) | {"backend": "auto"}
    for name, value in (vars(options) | {"backend": backend}).items():
        if value != usual[name]:
            raise ValueError(f"a game on a GPU has no workers and resets on the next step; leave {name} out")
    require_extra("cuda", "torch")
    from parenv.envs.jit.cuda.binding import open_device
    from parenv.envs.jit.cuda.vector import CudaVecEnv

    place = open_device(device)
    return CudaVecEnv(game(int(num_envs), **kwargs), place, options.copy)
