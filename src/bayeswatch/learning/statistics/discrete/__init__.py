"""Contingency tables of discrete columns."""
