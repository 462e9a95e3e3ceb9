"""The forward-backward algorithm, for components whose hidden interface is discrete.

A *message* is a distribution over the joint states of the `interface`. `driver` processes the steps one `time_block` at
a time. With small messages, the engine turns each step into a transition matrix and the recursion only multiplies
(`matrix_pass`). With large ones, it runs the engine's program at each step and never forms that matrix
(`program_pass`). Both the matrices and the programs come from the `slice_network`.
"""
