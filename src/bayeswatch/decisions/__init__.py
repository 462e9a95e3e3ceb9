"""Solving influence diagrams (decision graphs) for the policy with the maximum expected utility."""
