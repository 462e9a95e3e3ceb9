"""The Python client.

`client` has a method for each operation. A `remote_call` encodes the arguments with `request_builder`, sends them over
a `transport`, and parses the response. `response_parser` and `table_requests` serve the operations that need more.
"""

from bayeswatch.service.client.client import Client

__all__ = ["Client"]
