"""Mapping functions over the partitions of a table, on threads, an executor or a Dask cluster."""
