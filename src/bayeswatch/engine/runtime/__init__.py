"""Running a program.

`scheduler` distributes the cases over threads, and `interpreter` runs the steps, with `contraction_kernels` for the
products. `blas_dispatch` takes the large steps. After a forward pass, `traceback` can read states from the arena.
"""
