"""`parenv export`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from parenv import flags
from parenv.agents.policy import load
from parenv.agents.runs.folder import Folder
from parenv.files import FixedPath
from parenv.tools.target import resolve, resolve_call


@dataclass(frozen=True, kw_only=True)
class Export:
    """Write a run's policy as an ONNX model, from raw observations to greedy actions, for any batch size."""

    run: Positional[Path]
    """A run's folder, or one of the checkpoints in it."""
    out: Path
    """The file to write, such as policy.onnx."""
    best: bool = False
    """Use the best checkpoint, and not the latest."""
    policy: str | None = None
    """The name of the group or the policy to export, if the run has several."""
    action_mask: bool | None = None
    """Whether the model has an input for action masks. By default it has, unless training had none."""
    agent: str | None = None
    """module:Class, if your own algorithm trained it with a model of its own."""
    network: str | None = None
    """module:name, if the run was trained with your own network."""


def main(argv: Sequence[str]) -> None:
    """Run the command."""
    given = flags.parse(Export, "export", argv)
    file, out = given.run, FixedPath(given.out)
    if not file.is_file():
        folder = Folder(given.run)
        folder.check_holds(file := folder.best if given.best else folder.policy)
    if given.agent is not None:
        resolve(given.agent)  # Importing the class registers it.
    policy = load(file, network=None if given.network is None else resolve_call(given.network, "--network"))
    policy = policy if given.policy is None else policy.part(given.policy)
    print("Wrote", policy.export(out.current, action_mask=given.action_mask))
