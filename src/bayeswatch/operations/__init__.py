"""The operations: the library's functions that the command line, HTTP, gRPC and the client all offer.

`table` lists them, and `operation` derives their parameters from each function's signature and docstring. Each
interface converts arguments by `ParameterKind`, so a new operation needs no code in any of them.
"""
