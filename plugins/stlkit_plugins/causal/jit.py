"""The numba options of this package's kernels."""

from stlkit.plugin import make_kernel_decorator

# Sums may be reassociated so that they vectorize. Infinity and NaN keep their IEEE semantics.
kernel = make_kernel_decorator(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
