import pytest
import torch

from hpcrl.learning.dilated import DilatedConv2d


@pytest.mark.parametrize("shape", [(3, 4, 11, 11), (1, 4, 5, 8)])
def test_its_output_and_gradients_are_torchs(shape):
    torch.manual_seed(0)
    layer, images = DilatedConv2d(4, 2).double(), torch.randn(shape, dtype=torch.double, requires_grad=True)
    layer.to(memory_format=torch.channels_last)
    inputs, errors = (images, layer.weight, layer.bias), torch.randn_like(images)
    ours, theirs = layer(images), torch.nn.functional.conv2d(*inputs, padding=2, dilation=2)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(output, inputs, errors) for output in (ours, theirs)))
