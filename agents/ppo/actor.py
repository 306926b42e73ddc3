"""Running a policy on a rollout's observations while it is collected."""

import torch

from parenv.agents.ppo.buffer import Entries, RolloutBuffer

CHUNK = 2**20
"""The most elements of observations in one forward pass, when a whole rollout's values are computed."""


class Actor:
    """An actor samples the actions for a buffer's entries. A subclass in `accel` does the same faster."""

    def __init__(self, buffer: RolloutBuffer) -> None:
        self.buffer = buffer

    @torch.no_grad()
    def sample(self, entries: Entries) -> None:
        """Store the actions for some entries, and their values if those cost nothing more, in one forward pass."""
        buffer = self.buffer
        outputs, value = buffer.infer(entries)
        buffer.outputs[entries] = outputs
        if value is not None:
            buffer.value.view(-1)[buffer.cell[entries]] = value
        buffer.action[entries] = buffer.model.head.sample(outputs, buffer.mask[entries], buffer.noise[entries])

    @torch.no_grad()
    def finish(self, first: int) -> None:
        """Store the log probabilities of the entries from `first` on, and the values that `sample` has not."""
        buffer = self.buffer
        if first < buffer.size:
            self._store_log_probs(slice(first, buffer.size))
        if not buffer.model.shares_features:
            count = max(1, CHUNK // max(1, sum(tensor[0].numel() for tensor in buffer.obs)))
            for start in range(0, buffer.size, count):
                self._store_values(slice(start, min(start + count, buffer.size)))

    def warm_up(self) -> None:
        """Act on one blank observation in an empty buffer, so that no later step's timeout must allow for compiling."""
        buffer = self.buffer
        for tensor in (*buffer.by_entry, buffer.cell, buffer.noise):
            tensor[0] = 0
        buffer.mask[0] = True
        buffer.size = 1
        self.sample(slice(0, 1))
        self.finish(0)
        buffer.clear()

    def _store_log_probs(self, entries: slice) -> None:
        buffer = self.buffer
        taken = (tensor[entries] for tensor in (buffer.outputs, buffer.mask, buffer.action))
        buffer.log_prob.view(-1)[buffer.cell[entries]] = buffer.model.head.log_prob_and_entropy(*taken)[0]

    def _store_values(self, entries: slice) -> None:
        buffer = self.buffer
        buffer.value.view(-1)[buffer.cell[entries]] = buffer.model.values([tensor[entries] for tensor in buffer.obs])
