"""The benchmarks, run by `python -m benchmarks`. This file imports nothing, since peers load it on older Pythons."""
