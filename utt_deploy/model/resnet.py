"""ResNet-50, with torchvision's names for its weights."""

from torch import Tensor, nn
from torch.nn import functional as F

from utt_deploy.model.layers import conv_norm


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, hidden: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * hidden
        self.conv1, self.bn1, _ = conv_norm(inputs, hidden)
        self.conv2, self.bn2, _ = conv_norm(hidden, hidden, 3, stride=stride)
        self.conv3, self.bn3, _ = conv_norm(hidden, outputs)
        self.downsample = (
            conv_norm(inputs, outputs, stride=stride, relu=False)
            if inputs != outputs
            else nn.Identity()
        )

    def forward(self, maps: Tensor) -> Tensor:
        hidden = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu())).relu()
        return (self.bn3(self.conv3(hidden)) + self.downsample(maps)).relu()


class ResNet50(nn.Module):
    widths = (512, 1024, 2048)

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, _ = conv_norm(3, 64, 7, stride=2)
        self.layer1 = _stage(64, 64, blocks=3, stride=1)
        self.layer2 = _stage(256, 128, blocks=4, stride=2)
        self.layer3 = _stage(512, 256, blocks=6, stride=2)
        self.layer4 = _stage(1024, 512, blocks=3, stride=2)

    def shallow(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """(V, 3, H, W) pixels to channels-last maps at strides 8 and 16."""
        stem = F.max_pool2d(self.bn1(self.conv1(pixels)).relu(), 3, 2, 1)
        stride8 = self.layer2(self.layer1(stem))
        return stride8.permute(0, 2, 3, 1), self.layer3(stride8).permute(0, 2, 3, 1)

    def deep(self, stride16: Tensor) -> Tensor:
        return self.layer4(stride16.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def _stage(inputs: int, hidden: int, *, blocks: int, stride: int) -> nn.Sequential:
    later = (Bottleneck(4 * hidden, hidden, 1) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(inputs, hidden, stride), *later)
