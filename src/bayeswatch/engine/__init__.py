"""Inference over integer-indexed arrays.

`parameters` packs CPDs into flat arrays. A discrete query is a contraction of `factor_tables`: `pruning` selects the
relevant tables, `planner` compiles them to `instructions`, and `execution` runs those. The subpackages `planning` and
`runtime` implement the last two steps. `gaussian` solves linear Gaussian equations. `forward_sampling`, `weighting` and
`loopy_bp` have the kernels of sampling and approximate inference.
"""
