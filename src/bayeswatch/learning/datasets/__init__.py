"""Encoded cases to learn from, in memory or in partitions."""
