"""Analyses built on inference: explanation, causality, sensitivity, conflict, outliers and value of information."""
