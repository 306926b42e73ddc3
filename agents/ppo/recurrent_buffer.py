"""The rollout of a recurrent policy, which follows each agent's state and gives minibatches of sequences."""

import torch
from torch import Tensor

from parenv.agents.nets.recurrent import next_state
from parenv.agents.ppo.buffer import Entries, Minibatch, RolloutBuffer
from parenv.agents.ppo.model import RecurrentActorCritic

NONE = -1


class RecurrentRolloutBuffer(RolloutBuffer):
    """A rollout buffer that also holds the state with which each entry's observation was read.

    A sequence is up to `sequence_length` consecutive transitions of one agent's episode. The steps at which the agent
    waited are not in it. It starts from the state that was stored while acting.
    """

    model: RecurrentActorCritic

    def __init__(
        self, model: RecurrentActorCritic, length: int, num_rows: int, device: torch.device, sequence_length: int
    ) -> None:
        super().__init__(model, length, num_rows, device)
        self.state = torch.empty((self.capacity, model.state_size), device=device)
        self.states.append(self.state)
        self.by_entry.append(self.state)
        self._row_state = torch.zeros((num_rows, model.state_size), device=device)
        """The state with which each row's next observation will be read."""
        self._sequence_length = sequence_length
        self._previous = torch.full((self.valid.numel(),), NONE, device=device)
        """The index of the transition before each in its sequence."""

    def clear(self) -> None:
        """Forget the episodes that are under way, and their states."""
        super().clear()
        self._row_state.zero_()
        self.state[: self.num_rows] = self.state[-self.num_rows :] = 0  # A reset's observations go in one of these.

    def wrap_around(self, may_wait: bool) -> slice:
        """Make the last step the first, and take its rows back to the states that they had before it."""
        entries = super().wrap_around(may_wait)
        self._row_state[self.cell[entries]] = self.state[entries]
        return entries

    def copy_last_step_to_first(self) -> None:
        """Do as `wrap_around` does, with fixed shapes."""
        super().copy_last_step_to_first()
        self._row_state.copy_(self.state[: self.num_rows])

    def infer(self, entries: Entries) -> tuple[Tensor, Tensor]:
        """Run the model on some entries, and advance their rows' states.

        A truncated agent's final observation is read with its own state too, so its value can be bootstrapped from.
        """
        cells = self.cell[entries]
        rows = cells % self.num_rows
        self.state[entries] = state = self._row_state[rows]
        outputs, value, advanced = self.model.step([tensor[entries] for tensor in self.obs], state)
        active, terminated, truncated, _ = self.flags.flatten(0, 1)[cells].unbind(dim=1)
        self._row_state[rows] = next_state(state, advanced, active, terminated | truncated)
        return outputs, value

    def valid_indices(self) -> Tensor:
        """Return the indices of the valid transitions, row by row, and divide them into sequences."""
        rows, steps = self.valid.T.nonzero(as_tuple=True)
        if not len(rows):
            self._check_has_computed_gae()
        indices = steps * self.valid.shape[1] + rows
        episode = (self.terminated | self.truncated).cumsum(dim=0)[steps, rows]
        position = torch.arange(len(indices), device=indices.device)
        is_new_episode = (rows != rows.roll(1)) | (episode != episode.roll(1))
        within_episode = position - (position * is_new_episode).cummax(dim=0).values
        self._previous[indices] = torch.where(within_episode % self._sequence_length == 0, NONE, indices.roll(1))
        return indices

    def shuffled(self, valid: Tensor, generator: torch.Generator) -> Tensor:
        """Return the `valid_indices` with their sequences in a random order."""
        sequence = (self._previous[valid] == NONE).cumsum(dim=0) - 1
        rank = torch.randperm(len(valid), generator=generator, device=valid.device)
        return valid[rank[sequence].argsort(stable=True)]

    def minibatch(self, indices: Tensor) -> Minibatch:
        """Return the transitions at `indices`. Wherever one does not follow its predecessor, a sequence starts."""
        batch = super().minibatch(indices)
        starts = self._previous[indices] != indices.roll(1)
        starts[:1] = True
        return batch._replace(obs=[*batch.obs, self.state[self.entry.flatten()[indices]], starts])
