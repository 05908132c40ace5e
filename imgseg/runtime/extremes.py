"""`min` and `max` of two numbers, for the kernels that a first run compiles.

Numba compiles its own `min` and `max` as functions, again for each pair of types and each set of
switches, which comes to a tenth of that wait. These become two instructions in place.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic


def _chooser(comparison: str) -> Any:
    def choose(_: Any, first: Any, second: Any) -> tuple[Any, Callable[..., Any]]:
        both = np.result_type(first.name, second.name)

        def emit(_: Any, builder: Any, signature: Any, values: Any) -> Any:
            compare = {"f": builder.fcmp_ordered, "i": builder.icmp_signed}.get(
                both.kind, builder.icmp_unsigned
            )
            return builder.select(compare(comparison, values[1], values[0]), values[1], values[0])

        number = numba.from_dtype(both)
        return number(number, number), emit

    return intrinsic(choose)


lesser, greater = (min, max) if numba.config.DISABLE_JIT else map(_chooser, "<>")
