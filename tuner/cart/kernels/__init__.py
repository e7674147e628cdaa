"""Everything that Numba compiles. Kernels validate no input; docs/kernels.md is the overview."""
