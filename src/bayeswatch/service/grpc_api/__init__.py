"""The gRPC server: BayesExpert's numbered protocol, requests by name, health checks and reflection."""
