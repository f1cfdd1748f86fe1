"""For each listed form an example, and for each form that is rewritten or kept on the CPU too."""

from edgepack.config.targets import Target, abilities_of
from edgepack.remote.form_examples import dynamic, elementwise, layers, movement
from edgepack.remote.form_examples.expressions import Example

# TensorRT-RTX has given this up, and no rewrite replaces it.
_OPTIONAL_OPS = ("RoiAlign",)
# By family, each with a key such as "Resize_3".
FAMILIES = {
    family.__name__: {
        f"{example.result.op_type}_{index}": example for index, example in enumerate(family())
    }
    for family in (
        elementwise.arithmetic,
        elementwise.booleans,
        elementwise.activations,
        layers.convolutions,
        layers.products,
        layers.normalizations,
        layers.reductions,
        movement.movements,
        movement.pads,
        movement.indices,
        movement.resampling,
        dynamic.sizes,
        dynamic.control_flow,
    )
}


def fits_an_engine(example: Example, target: Target) -> bool:
    release, op = abilities_of(target), example.result.op_type
    if example.breaks in release.only.values():
        return False
    return example.since in release.lineage and (op in release.ops or op not in _OPTIONAL_OPS)
