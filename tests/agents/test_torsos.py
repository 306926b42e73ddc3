"""The built-in networks, against torch's own layers."""

import pytest
import torch
from torch import nn

from parenv.agents.nets.torsos import _TransformerBlock


@pytest.mark.parametrize("width", [2, 16])
def test_a_transformer_block_is_torchs_layer_with_the_same_weights(width):
    torch.manual_seed(0)
    theirs, ours = (
        nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True),
        _TransformerBlock(width),
    )
    for parameter in theirs.parameters():
        nn.init.normal_(parameter, std=0.5)
    ours.load_state_dict(theirs.state_dict())
    tokens, weights = torch.randn((2, 5, 9, width))
    torch.testing.assert_close(ours(tokens), theirs(tokens))
    grads = (torch.autograd.grad((each(tokens) * weights).sum(), list(each.parameters())) for each in (ours, theirs))
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)
