"""The models that the check trains."""

import torch
from torch import Tensor, nn

CLASSES = 10
TOKENS = 64


def cnn(width: int) -> nn.Module:
    """Two convolutions with BatchNorm, and dropout."""
    return nn.Sequential(
        *_convolution(3, width),
        nn.ReLU(),
        nn.MaxPool2d(2),
        *_convolution(width, 2 * width),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(2 * width, CLASSES),
    )


def resnet(width: int = 64, blocks: int = 2, stages: int = 4, *, large_images: bool = False) -> nn.Module:
    """The defaults give ResNet-18 for 32x32 images. `large_images` gives it the first layers for 224x224."""
    if large_images:
        layers = [*_convolution(3, width, kernel=7, stride=2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    else:
        layers = [*_convolution(3, width), nn.ReLU(inplace=True)]
    for stage in range(stages):
        for block in range(blocks):
            layers.append(_Block(width, stride := 2 if stage and not block else 1))
            width *= stride
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES))


class Transformer(nn.Module):
    """Predicts each next token, with causal attention and dropout."""

    def __init__(self, width: int, layers: int, length: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(TOKENS, width)
        self.positions = nn.Parameter(torch.randn(length, width) / 10)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 2, 2 * width, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.scores = nn.Linear(width, TOKENS)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, tokens: Tensor) -> Tensor:
        hidden: Tensor = self.tokens(tokens) + self.positions
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        scores: Tensor = self.scores(hidden)
        return scores


class _Block(nn.Module):
    """A residual block. With a stride of 2 it halves the image's sides and doubles the channels."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        wide = width * stride
        self.body = nn.Sequential(
            *_convolution(width, wide, stride=stride), nn.ReLU(inplace=True), *_convolution(wide, wide)
        )
        self.shortcut = nn.Sequential(*(_convolution(width, wide, 1, stride) if stride > 1 else ()))

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu_(self.body(images).add_(self.shortcut(images)))


def _convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)]
