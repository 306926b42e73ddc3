"""Chooses the implementation of everything that differs between operating systems.

Other modules call `SYSTEM`, and never ask which system they are on. Only the chosen implementation is imported.
"""

import sys

from parenv.system.base import System

SYSTEM: System
if sys.platform == "linux":
    from parenv.system.linux import Linux

    SYSTEM = Linux()
elif sys.platform == "win32":
    from parenv.system.windows import Windows

    SYSTEM = Windows()
else:
    from parenv.system.posix import Posix

    SYSTEM = Posix()
