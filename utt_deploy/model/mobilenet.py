"""The backbone of `utt-nano`: MobileNetV4-Conv-Small up to stride 16, fused back to stride 8."""

from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.layers import conv_norm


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
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stride4 = nn.Sequential(
            conv_norm(3, 32, 3, stride=2), conv_norm(32, 32, 3, stride=2), conv_norm(32, 32)
        )
        self.stride8 = nn.Sequential(conv_norm(32, 96, 3, stride=2), conv_norm(96, 64))
        self.stride16 = nn.Sequential(
            InvertedBottleneck(64, 192, 96, first=5, middle=5, stride=2),
            *(InvertedBottleneck(96, 192, 96, first=0, middle=3) for _ in range(4)),
            InvertedBottleneck(96, 384, 96, first=3, middle=0),
        )
        self.from_fine = conv_norm(64, width, relu=False)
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
