"""The kernels' source, in Numba. The child process that compiles them imports this; nothing else does."""
