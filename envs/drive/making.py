"""The entry points of "parenv/Drive-v0", under the path by which stored `EnvSpec`s name them."""

from parenv.envs.drive.factory import make_vector_env as make_vector_env
from parenv.envs.drive.factory import refuse_single_env as refuse_single_env
