"""Examples of ops that move, pad, index or resample a tensor."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from edgepack.remote.form_examples.expressions import Example, op
from edgepack.remote.form_examples.operands import (
    BATCH,
    BEFORE_THE_START,
    CUBE,
    END,
    FLOAT,
    GRID,
    IMAGE,
    INT64,
    LENGTHS,
    MATRIX,
    OTHER,
    PLACES,
    ROW_COUNT,
    ROWS,
    VECTOR,
    WHOLE,
)


def movements() -> Iterator[Example]:
    yield Example(op("Identity", MATRIX))
    yield Example(op("Reshape", ROWS, [0, 2, -1]))
    yield Example(op("Reshape", ROWS, [-1, 3], allowzero=1), "8.4")
    yield Example(op("Size", ROWS))
    yield Example(op("Shape", BATCH))
    yield Example(op("Shape", BATCH, start=-4, end=2))
    yield Example(op("Unsqueeze", ROWS, [-1, 0]))
    for axes in ([[1]], []):
        yield Example(op("Squeeze", op("ReduceMax", CUBE, [1]), *axes))
    yield Example(op("Flatten", BATCH, axis=2))
    yield Example(op("Flatten", ROWS))
    yield Example(op("Flatten", ROWS, axis=0), "8.5")
    yield Example(op("Transpose", IMAGE, perm=[0, 2, 3, 1]))
    for mode in ("DCR", "CRD"):
        yield Example(op("DepthToSpace", op("Tile", IMAGE, [1, 2, 1, 1]), blocksize=2, mode=mode))
    yield Example(op("SpaceToDepth", IMAGE, blocksize=2))
    yield Example(op("Concat", ROWS, MATRIX, axis=0))
    yield Example(op("Expand", VECTOR, op("Shape", ROWS)))
    yield Example(op("Slice", IMAGE, [1, -5], [END, -1], [1, 3], [2, 1]))
    yield Example(op("Slice", IMAGE, [1], [2]))
    yield Example(op("Slice", ROWS, [-1], [BEFORE_THE_START], [0], [-1]))
    yield Example(op("Slice", MATRIX, [5], [-7], [1], [-1]))
    yield Example(op("Slice", MATRIX, [4], [BEFORE_THE_START], [1], [-2]), "8.0")
    yield Example(op("Split", MATRIX, [1, 5], outputs=2, axis=1))
    yield Example(op("Split", MATRIX, outputs=3, axis=1, num_outputs=3))
    yield Example(op("Split", BATCH, outputs=3, axis=3, num_outputs=3))
    for upper, k in [({}, []), ({"upper": 0}, [1]), ({"upper": 1}, [-1])]:
        for x in (ROWS, IMAGE):
            yield Example(op("Trilu", x, *k, **upper))
    yield Example(op("ReverseSequence", CUBE, op("Cast", LENGTHS, to=INT64)), "8.6")


def pads() -> Iterator[Example]:
    yield Example(op("Pad", IMAGE, [0, 0, 1, 2, 0, 0, 3, 0]))
    yield Example(op("Pad", IMAGE, [0, 0, -1, 2, 0, 0, 3, -2]))
    yield Example(op("Pad", ROWS, [-1, 0, 0, -2]))
    yield Example(op("Pad", IMAGE, [1, 2], None, [-1]))
    yield Example(op("Pad", WHOLE, [1, 0, 0, 2]), "8.2")
    yield Example(op("Pad", WHOLE, [1, 0, 0, 2], np.int32(7)), "8.4")
    yield Example(op("Pad", CUBE, [1, 0, 0, 0, 2, 1], 0.5), "8.2")
    for mode in ("edge", "reflect"):
        yield Example(op("Pad", CUBE, [0, 1, 2, 0, 2, -1], mode=mode), "8.2")


def indices() -> Iterator[Example]:
    pairs = op("Cast", op("Reshape", PLACES, [2, 2]), to=INT64)
    for x in (MATRIX, ROWS):
        yield Example(op("Gather", x, [2, 0]))
        yield Example(op("Gather", x, -1))
        yield Example(op("Gather", x, [1, -2]))
        yield Example(op("Gather", x, PLACES))
        yield Example(op("GatherND", x, [[1, 2], [0, 5]]), "8.2")
        yield Example(op("GatherND", x, pairs), "8.2")
        since = "8.2" if x is ROWS else "8.0"
        yield Example(op("GatherElements", x, [[1, 0, 2, 2, 0, 1]]), since)
        yield Example(op("GatherElements", x, [[1, 0, -1, 2, -2, 1]]), since)
    yield Example(op("GatherND", CUBE, [[1], [3]], batch_dims=1), "8.2")
    updates = op("Slice", OTHER, [0], [2], [0])
    for spelt in ({}, {"reduction": "none"}):
        yield Example(op("ScatterND", MATRIX, [[3], [1]], updates, **spelt), "8.2")
    yield Example(op("ScatterElements", MATRIX, [[1] * 6, [3] * 6], updates), "8.2")
    places = op("Cast", PLACES, to=INT64)
    yield Example(op("OneHot", places, 4, [0.5, 2.0]))
    yield Example(op("OneHot", places, 4, [0.5, 2.0], axis=0), "8.5")


def resampling() -> Iterator[Example]:
    settings: dict[str, Any]
    for mode, coordinates in itertools.product(
        ("nearest", "linear", "cubic"),
        ("asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel"),
    ):
        settings = {"mode": mode, "coordinate_transformation_mode": coordinates}
        is_basic = coordinates == "asymmetric" or (mode, coordinates) == ("linear", "align_corners")
        since = "8.5" if mode == "cubic" else "7.1" if is_basic else "8.0"
        for amounts in ([[1, 1, 2, 1.5]], [None, [2, 4, 12, 16]]):
            resize = op("Resize", IMAGE, None, *amounts, nearest_mode="floor", **settings)
            yield Example(resize, since)
    for rounding in ("ceil", "round_prefer_floor", "round_prefer_ceil"):
        yield Example(op("Resize", IMAGE, None, [1, 1, 2, 2.0], nearest_mode=rounding), "8.0")
    cubic = {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1}
    yield Example(op("Resize", IMAGE, None, [1, 1, 2, 2.0], **cubic), "8.5")
    basic = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    sizes = op("Concat", op("Slice", op("Shape", BATCH), [0], [2], [0]), [12, 16], axis=0)
    yield Example(op("Resize", BATCH, None, None, sizes, **basic))
    scales = op("Concat", [1.0, 1.0, 1.0], op("Cast", ROW_COUNT, to=FLOAT), axis=0)
    yield Example(op("Resize", IMAGE, None, scales, **basic), "8.4")
    for mode, padding, corners in itertools.product(
        ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        settings = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        yield Example(op("GridSample", IMAGE, GRID, **settings), "8.5")
    yield Example(op("GridSample", op("Tanh", op("Mul", IMAGE, IMAGE)), GRID), "8.5")
    shared = op("Tanh", IMAGE)
    shifted = op("Add", shared, op("GlobalAveragePool", op("GridSample", shared, GRID)))
    yield Example(op("GridSample", shifted, GRID), "8.5", breaks="unshared-input")
    boxes = np.array([[0, 0, 6, 5], [1.5, 1, 7, 4]], np.float32)
    for coordinates in ("half_pixel", "output_half_pixel"):
        settings = {"output_height": 2, "coordinate_transformation_mode": coordinates}
        yield Example(op("RoiAlign", IMAGE, boxes, [1, 0], **settings), "8.5")
