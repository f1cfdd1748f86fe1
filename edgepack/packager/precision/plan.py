"""Which nodes run in which precision."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Plan:
    """Nodes go by name. One that is in both sets runs in INT8, and one in neither in FP32."""

    precision: str
    fp16_nodes: frozenset[str] = frozenset()
    int8_nodes: frozenset[str] = frozenset()
    # Products in FP32 that the target rounds all the same. Only a simulation reads this.
    tf32_nodes: frozenset[str] = frozenset()
    # By tensor name, the magnitude that maps to 127.
    ranges: dict[str, float] = field(default_factory=dict)
    # By node name, for weights that were trained with scales of their own: one per channel.
    weight_scales: dict[str, list[float]] = field(default_factory=dict)
    # Scales in a calibration cache, as TensorRT 7 and the DLA take them, instead of Q/DQ nodes.
    implicit: bool = False
    # The nodes that are kept at a higher precision than the plan's, each with the reason.
    kept_higher: dict[str, str] = field(default_factory=dict)

    def keeping_in_fp32(self, nodes: Collection[str]) -> "Plan":
        return replace(
            self,
            fp16_nodes=self.fp16_nodes.difference(nodes),
            int8_nodes=self.int8_nodes.difference(nodes),
            kept_higher={**self.kept_higher, **dict.fromkeys(nodes, "it fails on the device")},
        )


FP32 = Plan("fp32")
