"""A detector with the size and the kinds of layers of a YOLOv8n, and random weights."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import nn

SIDE = 640
CLASSES = 80
CANDIDATES = 100


def convolution(before: int, after: int, size: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after, momentum=1.0), nn.SiLU())


class Stage(nn.Module):
    """Half of the channels go through residual blocks, and all that came of them is joined."""

    def __init__(self, before: int, after: int, depth: int = 1) -> None:
        super().__init__()
        half = after // 2
        self.first = convolution(before, after)
        self.blocks = nn.ModuleList(
            nn.Sequential(convolution(half, half, 3), convolution(half, half, 3))
            for _ in range(depth)
        )
        self.last = convolution((2 + depth) * half, after)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.last(torch.cat(parts, 1))


def halving(before: int, after: int, depth: int = 1) -> nn.Module:
    return nn.Sequential(convolution(before, after, 3, 2), Stage(after, after, depth))


def heads(width: int, outputs: int) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(
            convolution(channels, width, 3),
            convolution(width, width, 3),
            nn.Conv2d(width, outputs, 1),
        )
        for channels in (64, 128, 256)
    )


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_8 = nn.Sequential(convolution(3, 16, 3, 2), halving(16, 32), halving(32, 64, 2))
        self.to_16, self.to_32 = halving(64, 128, 2), halving(128, 256)
        self.up_16, self.up_8 = Stage(384, 128), Stage(192, 64)
        self.halve_8, self.halve_16 = convolution(64, 64, 3, 2), convolution(128, 128, 3, 2)
        self.down_16, self.down_32 = Stage(192, 128), Stage(384, 256)
        self.boxes, self.scores = heads(64, 4), heads(80, CLASSES)
        self.register_buffer("score_bias", torch.zeros(()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        def doubled(x: torch.Tensor) -> torch.Tensor:
            return nn.functional.interpolate(x, scale_factor=2.0)

        def joined(heads: nn.ModuleList) -> torch.Tensor:
            levels = zip(heads, (fine, middle, coarse), strict=True)
            return torch.cat([head(level).flatten(2) for head, level in levels], 2)

        fine = self.to_8(x)
        middle = self.to_16(fine)
        coarse = self.to_32(middle)
        middle = self.up_16(torch.cat([doubled(coarse), middle], 1))
        fine = self.up_8(torch.cat([doubled(middle), fine], 1))
        middle = self.down_16(torch.cat([self.halve_8(fine), middle], 1))
        coarse = self.down_32(torch.cat([self.halve_16(middle), coarse], 1))
        boxes = joined(self.boxes).sigmoid() * (SIDE / 2)
        return torch.cat([boxes, (joined(self.scores) + self.score_bias).sigmoid()], 1)


def write_detector(path: Path, fitted: np.ndarray, threshold: float) -> None:
    """On the uint8 input `fitted`, about CANDIDATES rows pass the threshold."""
    torch.manual_seed(0)
    detector, pixels = Detector(), torch.from_numpy(fitted) / 255
    with torch.no_grad():
        detector(torch.cat([pixels, torch.rand(3, 3, SIDE, SIDE)]))  # sets the batch norms
        detector.eval()
        last_to_pass = detector(pixels)[0, 4:].amax(0).logit().topk(CANDIDATES).values[-1]
        detector.score_bias += math.log(threshold / (1 - threshold)) - last_to_pass
    torch.onnx.export(
        detector,
        (pixels,),
        str(path),
        input_names=["images"],
        output_names=["output0"],
        dynamic_axes={"images": {0: "batch"}, "output0": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
