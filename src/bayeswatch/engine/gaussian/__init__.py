"""Conditioning linear Gaussian `equations` on the variables that a case observes.

`givens` rotates the equations of each of the `blocks` into a sparse triangular system, in a `workspace`, and
`back_substitution` gives the posterior of the hidden variables. `likelihoods`, `posterior_moments`, `sampling` and, for
EM, `sufficient_statistics` build on these. `mixtures` evaluates a posterior over several states of discrete parents.

`codes` and `values` have a row per variable and a column per case, with -1 and NaN for missing values. A kernel that
takes `task_count` and `task_index` handles every `task_count`-th joint state, starting at `task_index`.
"""
