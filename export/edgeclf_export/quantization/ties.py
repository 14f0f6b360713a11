"""Raises the scales around each int8 Add slightly, so that none of its results lies near a rounding tie.

`plan` does the same for a layer's weights, and says why.
"""

import math
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from edgeclf_export.quantization.placement import get_rectified_output
from edgeclf_export.quantization.plan import MAX_DENOMINATOR

_MIN_NUMERATOR = 20  # With a smaller one, a scale would rise by over 5%.


def adjust_addition_scales(
    graph: ir.Graph,
    scales: Mapping[ir.Value, float],
    range_sources: Mapping[ir.Value, ir.Value],
    fixed_values: set[ir.Value],
) -> dict[ir.Value, float]:
    """Return `scales`, with both of each int8 Add's multipliers over one odd denominator.

    `scales` and `fixed_values` hold range sources. An Add whose inputs are both fixed is left as it is.
    """
    scales = dict(scales)
    fixed_values = set(fixed_values)
    for node in graph:
        output = get_rectified_output(node)
        if node.op_type != "Add" or not all(value in range_sources for value in (*node.inputs, output)):
            continue
        sources = [range_sources[value] for value in node.inputs if value]
        anchor, other = sorted(
            sources, key=lambda value: (value in fixed_values, scales[value]), reverse=True
        )
        numerator = math.floor(MAX_DENOMINATOR * scales[anchor] / scales[output])
        if other in fixed_values or numerator < _MIN_NUMERATOR:
            continue
        unit = scales[anchor] / numerator
        scales[output] = float(np.float32(unit * MAX_DENOMINATOR))
        if other is not anchor:
            scales[other] = float(np.float32(unit * math.ceil(scales[other] / unit)))
        fixed_values |= {anchor, other, output}
    return scales
