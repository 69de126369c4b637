"""Statistics, tiling, stitching and labelling: one C++ source for the GPU and the host."""
