"""numba infrastructure and kernels. Only this package converts between objects, addresses and pointers."""
