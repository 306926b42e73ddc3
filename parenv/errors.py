"""The errors that parenv raises, and how an env's own exception crosses from a worker to the caller."""

import contextlib
import importlib.util
import traceback
from dataclasses import dataclass, replace

import cloudpickle


class WorkerError(RuntimeError):
    """A worker died or hung, or one of its envs broke its contract or raised what cannot be rebuilt here."""


class OnePerProcessError(ValueError):
    """An env cannot be made because its process already holds one. `SubprocVecEnv` then gives each its own."""


class ContractError(Exception):
    """An env did what its API forbids. The message continues a sentence whose subject is the env."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise one line with the hint if any of `modules`, which the extra installs, is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(
                f"this needs {module}: run `pip install '.[{extra}]'` in a checkout of parenv", name=module
            )


@dataclass(frozen=True)
class Failure:
    """Why a worker could not answer a command."""

    description: str
    """Continues a sentence whose subject is the env, or the worker where no env is to blame."""
    env: int | None = None
    """The env's index within its worker."""
    trace: str = ""
    error: Exception | None = None
    fatal: bool = False
    """The worker is dead or stuck, and can take no further command."""
    pickles: tuple[bytes, ...] = ()

    @classmethod
    def capture(cls, error: BaseException, env: int | None) -> "Failure":
        if isinstance(error, ContractError):
            return cls(str(error), env)
        summary = traceback.format_exception_only(error)[0].strip()
        trace = "".join(traceback.format_exception(error))
        return cls(f"raised {summary}", env, trace, error if isinstance(error, Exception) else None)

    def portable(self) -> "Failure":
        """This failure in a form that any process can unpickle, whatever its exception holds."""
        error, pickles = self.error, []
        if error is not None:
            # Plain pickling calls `__init__` with `args`, which fails or garbles the message for many classes.
            for form in (error, _Bare(error, vars(error)), _Bare(error, {})):
                with contextlib.suppress(Exception):
                    pickled = cloudpickle.dumps(form)
                    if str(cloudpickle.loads(pickled)) == str(error):
                        pickles.append(pickled)
        return replace(self, error=None, pickles=tuple(pickles))

    def exception(self, subject: str, during: str) -> Exception:
        """What the caller should see: the env's own exception where it can be rebuilt, else a `WorkerError`."""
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


@dataclass
class _Bare:
    """Unpickles as a copy of an exception, without running its `__init__`."""

    error: Exception
    attributes: dict[str, object]

    def __reduce__(self) -> tuple[object, ...]:
        kind = type(self.error)
        return kind.__new__, (kind, *self.error.args), self.attributes or None
