"""The native format: one schema, serialised as YAML or as JSON."""
