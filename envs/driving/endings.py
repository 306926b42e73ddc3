"""A deprecated path to two names that `parenv.envs.drive` and `parenv.envs.metadrive` export."""

import warnings

from parenv.envs.traffic.endings import CRASHES as CRASHES
from parenv.envs.traffic.endings import ending_rates as ending_rates

warnings.warn(f"{__name__} is deprecated; import its names from parenv.envs.drive", DeprecationWarning, stacklevel=2)
