"""The JSON API, in which variables and states are given by name. HTTP, gRPC and the client share it.

`requests` and `responses` derive each operation's models, `request_decoding` converts a request to the library's
arguments, and `handlers` calls the library and serialises the result.
"""
