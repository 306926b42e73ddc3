"""The recurrent layer that gives a policy its memory."""

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """An LSTM or a GRU after a torso. The torso's features also go past it, so that reflexes need no memory.

    A state is one tensor [batch, state size], which has an LSTM's hidden state and then its cell state. It is zero at
    the start of an episode.
    """

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self._is_lstm = kind == "lstm"
        self.rnn = (nn.LSTM if self._is_lstm else nn.GRU)(inputs, size)
        self.state_size = size * (1 + self._is_lstm)
        self.width = inputs + size
        for name, parameter in self.rnn.named_parameters():
            nn.init.orthogonal_(parameter) if name.startswith("weight") else nn.init.zeros_(parameter)
        # The second gate of either kind keeps the old state. It starts open (Jozefowicz et al. 2015).
        nn.init.ones_(self.rnn.get_parameter("bias_hh_l0")[size : 2 * size])

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step from `features` [batch, inputs]. Return the outputs [batch, width] and the next state."""
        weights = list(self.rnn.parameters())
        if self._is_lstm:
            hidden, cell = torch.lstm_cell(features, state.chunk(2, dim=1), *weights)
            return torch.cat([features, hidden], dim=1), torch.cat([hidden, cell], dim=1)
        hidden = torch.gru_cell(features, state, *weights)
        return torch.cat([features, hidden], dim=1), hidden

    def forward(self, features: Tensor, first_states: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Run over sequences that lie end to end in `features` [samples, inputs].

        Args:
            first_states: The state [sequences, state size] before each sequence.
            starts: True [samples] where a sequence starts.

        Returns:
            The outputs [samples, width], and the state after each sequence, which holds only for the longest ones.
        """
        sequence = starts.cumsum(0) - 1
        step = torch.arange(len(starts), device=starts.device) - starts.nonzero()[sequence, 0]
        padded = features.new_zeros((int(step.max()) + 1, len(first_states), features.shape[1]))
        first = [part.unsqueeze(0).contiguous() for part in first_states.chunk(1 + self._is_lstm, dim=1)]
        self.rnn.train(torch.is_grad_enabled())  # cuDNN has no backward pass otherwise. Nothing else depends on it.
        hidden, last = self.rnn(padded.index_put((step, sequence), features), first if self._is_lstm else first[0])
        last_states = torch.cat(last, dim=2) if self._is_lstm else last
        return torch.cat([features, hidden[step, sequence]], dim=1), last_states[0]


def next_state(state: Tensor, advanced: Tensor, active: Tensor, done: Tensor) -> Tensor:
    """Apply the row contract to states [rows, size], where `advanced` is `state` after reading a step's observations.

    An agent that acts advances. One that waits keeps its state. One that has ended leaves zeros for the next.
    """
    return torch.where(active.unsqueeze(1), advanced, state).masked_fill_(done.unsqueeze(1), 0.0)
