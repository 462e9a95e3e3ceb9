"""Outlier detection: the rows that are improbable under a network, and the cells responsible."""
