"""Queries by variable name: encoding evidence for the engine, running its plans, and building results."""
