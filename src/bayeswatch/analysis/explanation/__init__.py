"""Explanations: the effect on each target of a move, which perturbs one variable's finding or hidden state."""
