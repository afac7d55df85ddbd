"""Dropout and strided convolution, arranged so that a CPU trains them several times faster."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Dropout(nn.Dropout):
    """Draws a byte for each value, so `p` is met to the nearest 1/256.

    On a CPU, torch's own masks for 80,000 samples of 16 bits cost more than the convolution.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.p or values.device.type != "cpu":
            return super().forward(values)
        words = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(values.numel() // 8 + 1)
        dropped = round(self.p * 256)
        kept = words.view(np.uint8)[: values.numel()] >= dropped
        mask = torch.from_numpy(kept.view(np.uint8)).to(values.dtype).view(values.shape)
        return values * mask.mul_(256 / (256 - dropped))


class Conv(nn.Module):
    """A convolution with valid padding, then ReLU. `kernel` and `stride` are (time, width).

    It maps (batch, width, time, channels) to the same axes: oneDNN is fastest with the long axis
    next to the channels.
    """

    def __init__(
        self, channels: int, filters: int, *, kernel: tuple[int, int], stride: tuple[int, int]
    ) -> None:
        super().__init__()
        self.kernel, self.stride = kernel[::-1], stride[::-1]
        self.weight = nn.Parameter(torch.zeros(filters, channels, *self.kernel))
        self.bias = nn.Parameter(torch.zeros(filters))
        nn.init.xavier_uniform_(self.weight)

    def output_width(self, width: int) -> int:
        return (width - self.kernel[0]) // self.stride[0] + 1

    def forward(self, image: Tensor) -> Tensor:
        weight: Tensor = self.weight
        across, along = self.stride
        foldable = weight.shape[1] == 1 or not self.kernel[1] % along
        if foldable and not torch.onnx.is_in_onnx_export():
            # oneDNN's gradients are slow for long strides over few channels. Moving each stride's
            # worth of time into the channels, of image and kernel alike, gives the same sums.
            taps = -(-self.kernel[1] // along)
            steps = (image.shape[2] - self.kernel[1]) // along + taps
            image = _folded(image, steps, along)
            weight, along = _folded(weight.permute(0, 2, 3, 1), taps, along).permute(0, 3, 1, 2), 1
        output = functional.conv2d(image.permute(0, 3, 1, 2), weight, self.bias, (across, along))
        return output.permute(0, 2, 3, 1).relu()


def _folded(image: Tensor, steps: int, stride: int) -> Tensor:
    """(n, width, time, channels) -> (n, width, steps, stride * channels), cut or padded to fit."""
    if missing := steps * stride - image.shape[2]:
        image = functional.pad(image, (0, 0, 0, missing))
    return image.reshape(*image.shape[:2], steps, -1)


class Dense(nn.Linear):
    """Dense then ReLU, from (batch, time, width) straight to the (batch, width, time) of `Conv`."""

    def forward(self, steps: Tensor) -> Tensor:
        weights = self.weight.expand(steps.shape[0], -1, -1)
        return (weights @ steps.transpose(1, 2)).add_(self.bias[:, None].to(steps.dtype)).relu_()
