"""Type aliases for the numpy arrays that the learned models and the search pass around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
"""An array that is true for each row that is chosen."""
