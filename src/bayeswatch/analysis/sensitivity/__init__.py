"""Sensitivity analysis: the derivatives of a posterior with respect to the network's parameters."""
