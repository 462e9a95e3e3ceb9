"""Interpreting the cells of a column as states, numbers or times."""
