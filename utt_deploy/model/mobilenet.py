"""The backbone of `utt-nano`: MobileNetV4-Conv-Small up to stride 16, fused back to stride 8."""

from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.layers import conv_norm

FULL_CHANNELS, SLIM_CHANNELS = (32, 96, 64, 192, 384), (16, 64, 48, 64, 96)


class InvertedBottleneck(nn.Sequential):
    """Expand and project, with an optional depthwise convolution before each."""

    def __init__(
        self, inputs: int, hidden: int, outputs: int, *, first: int, middle: int, stride: int = 1
    ) -> None:
        layers = [conv_norm(inputs, inputs, first, groups=inputs, relu=False)] if first else []
        layers.append(conv_norm(inputs, hidden))
        if middle:
            layers.append(conv_norm(hidden, hidden, middle, stride=stride, groups=hidden))
        super().__init__(*layers, conv_norm(hidden, outputs, relu=False))
        self.residual = stride == 1

    def forward(self, input: Tensor) -> Tensor:
        output = super().forward(input)
        return input + output if self.residual else output


class MobileNet(nn.Module):
    def __init__(self, width: int, *, slim: bool) -> None:
        super().__init__()
        stem, halved, fine, hidden, last = SLIM_CHANNELS if slim else FULL_CHANNELS
        self.stride4 = nn.Sequential(
            conv_norm(3, stem, 3, stride=2), conv_norm(stem, 32, 3, stride=2), conv_norm(32, 32)
        )
        self.stride8 = nn.Sequential(conv_norm(32, halved, 3, stride=2), conv_norm(halved, fine))
        self.stride16 = nn.Sequential(
            InvertedBottleneck(fine, hidden, 96, first=5, middle=5, stride=2),
            *(InvertedBottleneck(96, hidden, 96, first=0, middle=3) for _ in range(4)),
            InvertedBottleneck(96, last, 96, first=3, middle=0),
        )
        self.from_fine = conv_norm(fine, width, relu=False)
        self.from_coarse = conv_norm(96, width, relu=False)
        self.fuse = nn.Sequential(
            conv_norm(width, width, 3, groups=width, relu=False),
            conv_norm(width, width, relu=False),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalised (V, 3, H, W) pixels, sides multiples of 16, give (V, C, H / 8, W / 8)."""
        return self.from_stride4(self.stride4(pixels))

    def from_stride4(self, maps: Tensor) -> Tensor:
        fine = self.stride8(maps)
        coarse = self.from_coarse(self.stride16(fine))
        coarse = F.interpolate(coarse, scale_factor=2.0, mode="bilinear")
        return self.fuse(self.from_fine(fine) + coarse)
