"""Compiling the tables of a query to a program.

`tree_search` arranges them in a `contraction_tree` of pairwise products, by greedy `elimination` and annealing.
`target_groups` decides whether groups of targets get a tree each. `codegen` traverses a tree forwards, and then
backwards as far as the outputs require, and `program_builder` lays out the steps.
"""
