"""The kernels, written once in C++, and the two backends that build and launch them."""
