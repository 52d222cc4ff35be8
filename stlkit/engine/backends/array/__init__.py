"""The numpy backend: a plan is compiled to bytecode, which a numba kernel interprets."""
