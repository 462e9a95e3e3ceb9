"""Inference in dynamic Bayesian networks.

`inference`, `online_filter`, `sampling` and `unrolling` have the public functions. `sequence_data` reads the user's
table for a `SequenceQuery`, and `solver` splits the `CompiledDBN` into independent components. A component whose hidden
interface is discrete goes to `forward_backward`, and any other to `switching_kalman`.
"""
