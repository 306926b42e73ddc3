"""Commands and outcomes as bytes, for workers in other processes. The usual step and its reply are no bytes at all."""

import contextlib
import pickle
from dataclasses import replace

import cloudpickle

from parenv.errors import Failure
from parenv.workers.messages import PLAIN_REPLY, PLAIN_STEP, Command, Outcome
from parenv.workers.runner import Runner


def encode(command: Command) -> bytes:
    if command is PLAIN_STEP:
        return b""
    is_numbers = command.op == "step" and not (command.slots or any(part.dtype.hasobject for part in command.inputs))
    return pickle.dumps(command, pickle.HIGHEST_PROTOCOL) if is_numbers else cloudpickle.dumps(command)


def answer(runner: Runner, payload: bytes | bytearray) -> bytes:
    """In the worker: from what `encode` gave to what `decode` takes."""
    outcome = _answer(runner, payload) if payload else runner.handle(PLAIN_STEP)
    return b"" if outcome is PLAIN_REPLY else _encode(outcome)


def decode(payload: bytes | bytearray) -> Outcome:
    try:
        return pickle.loads(payload) if payload else PLAIN_REPLY
    except Exception as error:
        return Failure(f"sent results that cannot be unpickled here ({error!r}).")


def _answer(runner: Runner, payload: bytes | bytearray) -> Outcome:
    try:
        command = pickle.loads(payload)
    except Exception as error:
        failure = Failure.capture(error, None)
        return replace(failure, what=f"could not unpickle what it was sent, which {failure.what}")
    return runner.handle(command)


def _encode(outcome: Outcome) -> bytes:
    if not isinstance(outcome, Failure):
        with contextlib.suppress(Exception):  # cloudpickle is several times as slow, and is rarely needed
            return pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL)
    try:
        return cloudpickle.dumps(outcome.portable() if isinstance(outcome, Failure) else outcome)
    except Exception as error:
        cure = "observations, infos, metadata and the results of calls must be picklable"
        return cloudpickle.dumps(Failure(f"could not send its results ({error}); {cure}."))
