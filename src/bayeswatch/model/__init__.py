"""Variables, tables, graphs, networks and monitors: immutable, and validated on construction."""
