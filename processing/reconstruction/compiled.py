"""Numba's settings for the inner loops."""

import numba

# Compiled once and kept on disk. Without the GIL, decoding and mapping go on beside tracking.
compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp", "nsz"})
