"""Names the tensor at which a wrong run first left the range of its numbers."""

import math

from gguf_tools.checks.probing import CPU, Device, Node
from gguf_tools.findings import Fault
from gguf_tools.gguf_file import Header
from gguf_tools.targets.builds import NEWER_TYPES

LARGEST_FP16 = 65504
DEPARTURE = 0.1  # of a product's largest value: more than rounding explains


def first_overflow(nodes: list[Node], on_cpu: list[Node], device: Device, header: Header) -> Fault | None:
    true_peaks = _product_peaks(on_cpu)
    for node in nodes:
        true_peak = true_peaks.get(node.weight, 0) if node.is_product and device != CPU else 0
        # Vulkan clamps an fp16 sum instead of giving infinity. A finite value beyond the limit was summed in more bits.
        is_clamped = node.peak == LARGEST_FP16 or node.peak < LARGEST_FP16 < true_peak
        if math.isinf(node.peak) or (is_clamped and device != CPU):
            found = "is not finite" if math.isinf(node.peak) else f"stops at {node.peak:,.0f}"
            what = f"its product {node.name}" if node.is_product else f"{node.name}, which is computed after it,"
            detail = f"{what} {found} on {device.name}"
            if true_peak:
                detail += f"; the CPU reaches {true_peak:,.0f}, and fp16 ends at {LARGEST_FP16:,}"
            return Fault(node.weight, "overflow", f"{detail}. {_way_out(node, device, header)}")
    return None


def first_departure(nodes: list[Node], on_cpu: list[Node]) -> str | None:
    """The weight of the first product that is plainly not the CPU's."""
    true_peaks, peaks = _product_peaks(on_cpu), _product_peaks(nodes)
    return next(
        (name for name, peak in peaks.items() if not math.isclose(peak, true_peaks.get(name, peak), rel_tol=DEPARTURE)),
        None,
    )


def _product_peaks(nodes: list[Node]) -> dict[str, float]:
    """By weight, because each device orders and numbers the nodes in its own way."""
    return {node.weight: node.peak for node in nodes if node.is_product}


def _way_out(node: Node, device: Device, header: Header) -> str:
    if device == CPU:
        return "If no fault names a tensor up to this one, the source model overflows too: try --outtype bf16."
    has_side_scale = f"{node.weight.removesuffix('weight')}scale" in header.tensors
    if node.is_product and has_side_scale and header.tensors[node.weight].type.name in NEWER_TYPES:
        return (
            "`gguf-convert OLD.gguf NEW.gguf` moves a power of two from the weight into its side scale. "
            "If that is not enough, add --target portable."
        )
    return "No side scale can make room in this tensor: run the file on the CPU, or on a back end that sums in F32."
