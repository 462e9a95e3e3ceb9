"""The gRPC and HTTP service for stored networks, its web UI, and the Python client."""
