"""Causal effects and counterfactuals."""
