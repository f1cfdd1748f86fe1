"""Examples of arithmetic, booleans and activations."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnx.parser

from edgepack.remote.form_examples.expressions import Example, op
from edgepack.remote.form_examples.operands import (
    BOOL,
    CUBE,
    FLOAT,
    HALVES,
    IMAGE,
    INT32,
    LARGE,
    MASK,
    MATRIX,
    OTHER,
    OTHER_MASK,
    ROWS,
    SCALAR,
    UNIT,
    VECTOR,
    WHOLE,
    noise,
)


def arithmetic() -> Iterator[Example]:
    names = "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor Neg Round Sign Sin Sinh"
    for name in names.split():
        yield Example(op(name, MATRIX))
    names = "Acos Asin Atanh Log Reciprocal Sqrt Tan"
    for name in names.split():
        yield Example(op(name, UNIT))
    yield Example(op("Acosh", op("Add", UNIT, 1.5)))
    yield Example(op("IsNaN", op("Sqrt", MATRIX)))
    yield Example(op("IsInf", op("Div", MATRIX, op("Relu", OTHER)), detect_negative=0))
    names = "Add Sub Mul Div Min Max Equal Less Greater LessOrEqual GreaterOrEqual"
    for name in names.split():
        yield Example(op(name, op("Floor", op("Mul", MATRIX, 2.0)), op("Ceil", op("Abs", VECTOR))))
        yield Example(op(name, WHOLE, np.int32(3)))
    for name in ("Sum", "Mean"):
        yield Example(op(name, MATRIX, OTHER, UNIT))
    for name in ("Abs", "Neg", "Sign", "Relu"):
        yield Example(op(name, WHOLE))
    yield Example(op("Abs", op("Neg", LARGE)))
    yield Example(op("Pow", UNIT, 1.5))
    yield Example(op("Pow", MATRIX, 3))
    yield Example(op("Pow", WHOLE, np.int32(2)), None)
    yield Example(op("Mod", WHOLE, np.int32(-3)))
    yield Example(op("Mod", WHOLE, np.int32(3), fmod=1), "8.5")
    yield Example(op("Mod", MATRIX, 0.75, fmod=1), "8.5")


def booleans() -> Iterator[Example]:
    for name in ("And", "Or", "Xor", "Equal"):
        yield Example(op(name, MASK, OTHER_MASK))
    yield Example(op("Not", MASK))
    yield Example(op("Where", MASK, MATRIX, VECTOR))
    yield Example(op("Where", MASK, WHOLE, np.int32(7)))
    yield Example(op("Where", [False, True, False, False, True, False], MATRIX, OTHER))
    for source, to in [(MATRIX, INT32), (WHOLE, FLOAT), (MASK, FLOAT), (MASK, INT32)]:
        yield Example(op("Cast", source, to=to))
    for source in (WHOLE, op("Relu", MATRIX)):
        yield Example(op("Cast", source, to=BOOL))
    yield Example(op("Concat", MASK, OTHER_MASK, axis=1))
    yield Example(op("Expand", MASK, [2, 4, 6]))
    yield Example(op("Tile", MASK, [2, 1]))
    yield Example(op("Slice", MASK, [1], [4], [1]))
    yield Example(op("Split", MASK, outputs=2, axis=1, num_outputs=2))
    yield Example(op("Transpose", MASK))
    yield Example(op("Gather", MASK, [2, 0]))
    yield Example(op("GatherElements", MASK, [[1, 0, 3, 2, 0, 1]]), "8.0")
    yield Example(op("GatherND", MASK, [[1, 2], [3, 0]]), "8.2")
    fill = onnx.numpy_helper.from_array(np.array([True]))
    yield Example(op("ConstantOfShape", op("Shape", ROWS), value=fill))


def activations() -> Iterator[Example]:
    names = "Relu Sigmoid Tanh Softplus Softsign HardSwish Mish Selu Softmax"
    for name in names.split():
        yield Example(op(name, MATRIX))
    for name in ("Elu", "LeakyRelu", "ThresholdedRelu", "Celu"):
        yield Example(op(name, MATRIX, alpha=0.7))
    yield Example(op("HardSigmoid", MATRIX, alpha=0.3, beta=0.4))
    yield Example(op("PRelu", IMAGE, noise(4, 1, 1)))
    yield Example(op("Shrink", MATRIX, bias=0.2, lambd=0.6), "8.4")
    yield Example(op("Clip", MATRIX, -0.5, 1.0))
    yield Example(op("Clip", MATRIX, -0.5, None))
    yield Example(op("Clip", MATRIX, None, SCALAR))
    yield Example(op("Clip", WHOLE, np.int32(-2), np.int32(3)))
    yield Example(op("Cast", op("Clip", HALVES, np.float16(-2), np.float16(3)), to=FLOAT))
    yield Example(op("Softmax", CUBE, axis=1), "8.0")
    yield Example(op("LogSoftmax", op("Mul", CUBE, 100.0), axis=1))
    yield Example(op("Hardmax", CUBE, axis=1), "10.0")
    yield Example(op("Dropout", MATRIX))
