import numpy as np
import pytest

from edgepack.packager.rewrite.transposes import TransposeCancellation
from tests.packager.rewrite.checks import (
    assert_same_answers,
    assert_untouched,
    op_counts,
    rewritten,
)
from tests.support import noise, onnx_model


def test_those_around_a_squeeze_and_excite_block_cancel():
    original = onnx_model(
        """g (float[1, 3, 4, 5] x) => (float[1, 6, 5, 7] y) {
            a = Transpose <perm = [0, 2, 3, 1]> (x)  b = Mul(a, w)  m = ReduceMean(b, hw)
            s = Sigmoid(m)  c = Mul(b, s)  p = Pad(c, pads)
            d = Concat <axis = 3> (p, p)  y = Transpose <perm = [0, 3, 1, 2]> (d) }""",
        w=noise(3),
        hw=[1, 2],
        pads=[0, 1, 0, 0, 0, 0, 2, 0],
    )
    model = rewritten(TransposeCancellation(), original)
    assert "Transpose" not in op_counts(model)
    assert_same_answers(model, original, x=noise(1, 3, 4, 5))


@pytest.mark.parametrize("axes", [[0], [1], [-1], [1, 2], [0, 3]])
def test_one_moves_past_a_reduction_that_drops_axes(axes):
    original = onnx_model(
        """g (float[2, 3, 4, 5] x) => (float[] y) {
            a = Transpose <perm = [2, 0, 3, 1]> (x)  y = ReduceMax <keepdims = 0> (a, axes) }""",
        axes=axes,
    )
    model = rewritten(TransposeCancellation(), original)
    assert model.graph[0].op_type == "ReduceMax"
    assert_same_answers(model, original, x=noise(2, 3, 4, 5))


@pytest.mark.parametrize(
    "rest",
    [
        pytest.param("y = Relu(a)", id="with nothing to cancel it"),
        pytest.param(
            "n = Neg(x)  b = Sum(a, n, x)  y = Transpose <perm = [1, 0]> (b)",
            id="beside more plain operands",
        ),
        pytest.param(
            "b = Add(a, deep)  y = ReduceMax <keepdims = 0> (b, first)",
            id="beside an operand of a higher rank",
        ),
        pytest.param("b = Softmax(a)  y = Transpose <perm = [1, 0]> (b)", id="before a Softmax"),
    ],
)
def test_a_transpose_that_cannot_cancel_is_untouched(rest):
    original = onnx_model(
        f"g (float[3, 3] x) => (float[3, 3] y) {{ a = Transpose <perm = [1, 0]> (x)  {rest} }}",
        deep=noise(2, 1, 3),
        first=[0],
    )
    assert_untouched(TransposeCancellation(), original)


STEPS = [
    "b = Add(a, row)",
    "b = Mul(column, a)",
    "b = Sub(a, x)",
    "m = ReduceMean(a, last)  b = Sub(a, m)",
    "m = ReduceMean <keepdims = 0> (a, first)  b = Sub(a, m)",
    "m = ReduceSum <keepdims = 0> (x, ends)  b = Div(m, a)",
    "t = Transpose <perm = [1, 0, 2]> (x)  b = Max(a, t)",
    "c = Greater(a, row)  b = Where(c, a, column)",
    "b = PRelu(a, column)",
    "b = Clip(a, zero)",
    "b = Concat <axis = -2> (a, x)",
    "c, b = Split <axis = -1> (a, parts)",
    "b = Slice(a, parts, stops)",
    "b = Slice(a, last, first, last, last)",
    "b = Pad(a, pads)",
    "b = Tile(a, repeats)",
    "u = Unsqueeze(a, last)  b = Squeeze(u, last)",
    "u = Unsqueeze(a, first)  b = ReduceL2 <keepdims = 0> (u, last)",
    "i = ArgMax <axis = 1, keepdims = 0> (a)  f = Cast <to = 1> (i)  b = Add(a, f)",
    "c = Pad(x, pads)  t = Transpose <perm = [2, 0, 1]> (c)  s = Shape(t)  b = Reshape(c, s)",
]


@pytest.mark.parametrize("perm", [[1, 2, 0], [2, 0, 1], [0, 2, 1]])
@pytest.mark.parametrize("step", STEPS)
def test_answers_stay_the_same_where_all_axes_are_equally_long(step, perm):
    """There, an axis that is mixed up still broadcasts, and no shape gives it away."""
    original = onnx_model(
        f"""g (float[3, 3, 3] x) => (float[] y) {{
            a = Transpose <perm = {perm}> (x)  {step}  y = Transpose <perm = [2, 0, 1]> (b) }}""",
        row=noise(3),
        column=noise(3, 1),
        zero=np.float32(0),
        first=[0],
        last=[-1],
        ends=[0, 2],
        parts=[1, 2],
        stops=[3, 3],
        pads=[0, 1, 2, 0, 0, 1],
        repeats=[1, 2, 3],
    )
    model = rewritten(TransposeCancellation(), original)
    assert_same_answers(model, original, x=noise(3, 3, 3))


def test_a_column_that_meets_itself_as_a_row_stays_transposed():
    original = onnx_model(
        """g (float[1, 4, 1] x) => (float[] y) {
            column = Abs(x)  row = Transpose <perm = [0, 2, 1]> (column)  y = Sub(column, row)
        }"""
    )
    assert_untouched(TransposeCancellation(), original)


def test_one_that_moves_no_data_becomes_a_reshape():
    original = onnx_model(
        "g (float[1, 3, 4] x) => (float[] y) { y = Transpose <perm = [1, 0, 2]> (x) }"
    )
    model = rewritten(TransposeCancellation(), original)
    assert op_counts(model) == {"Reshape": 1}
    assert_same_answers(model, original, x=noise(1, 3, 4))
