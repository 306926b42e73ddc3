"""Defines parenv's errors, and carries an env's own exception from a worker to the caller."""

import contextlib
import importlib.util
import traceback
from dataclasses import dataclass, replace

import cloudpickle

from parenv.pickling import Reduced


class WorkerError(RuntimeError):
    """A worker died or hung, or one of its envs broke its API or raised an exception that cannot be unpickled."""


class OnePerProcessError(ValueError):
    """An env cannot be made because its process already holds one. `SubprocVecEnv` then gives each its own."""


class ContractError(Exception):
    """An env did what its API forbids. The message continues a sentence whose subject is the env."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise a one-line `ModuleNotFoundError` that names the extra to install, if any of `modules` is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(
                f"this needs {module}: run `pip install '.[{extra}]'` in a checkout of parenv", name=module
            )


@dataclass(frozen=True)
class Failure:
    """A failure says why a worker could not complete a command."""

    description: str
    """Continues a sentence whose subject is the env or the worker. If `fatal`, "{}" stands for the command's name."""
    env: int | None = None
    """The env's index within its worker."""
    trace: str = ""
    """The traceback, or a stuck worker's stack."""
    error: Exception | None = None
    fatal: bool = False
    """Whether the worker is dead or stuck, and can take no further command."""
    pickles: tuple[bytes, ...] = ()
    """Ways to rebuild `error` in another process, best first."""

    @classmethod
    def capture(cls, error: BaseException, env: int | None) -> "Failure":
        """Describe an exception that has just been caught in a worker."""
        if isinstance(error, ContractError):
            return cls(str(error), env)
        summary = traceback.format_exception_only(error)[0].strip()
        trace = "".join(traceback.format_exception(error))
        return cls(f"raised {summary}", env, trace, error if isinstance(error, Exception) else None)

    def portable(self) -> "Failure":
        """Return this failure in a form that any process can unpickle, whatever its exception holds."""
        pickles = []
        if (error := self.error) is not None:
            # Plain pickling calls `__init__` with `args`, which fails or garbles the message for many classes.
            without_init = type(error).__new__, (type(error), *error.args)
            for form in (error, Reduced(*without_init, vars(error) or None), Reduced(*without_init)):
                with contextlib.suppress(Exception):
                    pickled = cloudpickle.dumps(form)
                    if str(cloudpickle.loads(pickled)) == str(error):
                        pickles.append(pickled)
        return replace(self, error=None, pickles=tuple(pickles))

    def exception(self, subject: str, during: str) -> Exception:
        """Return the env's own exception if it can be rebuilt, and otherwise a `WorkerError`."""
        error = self.error
        for pickled in self.pickles:
            with contextlib.suppress(Exception):
                error = cloudpickle.loads(pickled)
                break
        report = WorkerError(f"{subject} {self.description}" + (f"\n\n{self.trace.rstrip()}" if self.trace else ""))
        if error is None:
            return report
        error.add_note(f"Raised by {subject} during {during}.")
        if error is not self.error:
            error.__cause__ = report
        return error
