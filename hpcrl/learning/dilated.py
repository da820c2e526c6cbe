"""A dilated 3x3 convolution that trains quickly on a CPU, where torch's gradient for its weights is slow."""

from typing import Any

import torch
from torch import Tensor, nn


class DilatedConv2d(nn.Conv2d):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__(channels, channels, 3, padding=dilation, dilation=dilation)

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and self.dilation[0] > 1:
            return _ByProducts.apply(input, self.weight, self.bias, self.dilation[0])
        return super().forward(input)


class _ByProducts(torch.autograd.Function):
    """With a margin after each row and each image, a tap's gradient is one product of shifted matrices."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor, reach: int) -> Tensor:
        context.save_for_backward(images, weight)
        context.reach = reach
        return nn.functional.conv2d(images, weight, bias, padding=reach, dilation=reach)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (images, weight), (gradient,), reach = context.saved_tensors, gradients, context.reach
        sources, errors = (
            nn.functional.pad(tensor.permute(0, 2, 3, 1), (0, 0, 0, reach, 0, reach)).flatten(0, 2)
            for tensor in (images, gradient)
        )
        taps, stride = [], images.shape[3] + reach
        for shift in (reach * (row * stride + column) for row in (-1, 0, 1) for column in (-1, 0, 1)):
            count = len(errors) - abs(shift)
            taps.append(errors.narrow(0, max(0, -shift), count).T @ sources.narrow(0, max(0, shift), count))
        backwards = nn.functional.conv_transpose2d(gradient, weight, padding=reach, dilation=reach)
        return backwards, torch.stack(taps, 2).view_as(weight), errors.sum(0), None
