"""A switching Kalman filter: one Kalman filter per *hypothesis*, a path of the hidden discrete variables.

Hypotheses that pass the same values to the next step are merged. A linear Gaussian model therefore has one hypothesis,
and missing discrete values add others temporarily. Only in a switching model does their number keep growing, and the
query must then use sampling.

`model_arrays` packs a component into the structures of `arrays`. `driver` runs the kernels of `filter` and `smoother`,
which use those of `kalman`.
"""
