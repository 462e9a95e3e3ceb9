"""Means and covariances of continuous columns, for each configuration of some discrete columns."""
