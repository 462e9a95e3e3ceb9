"""Converting between users' tables and the steps of sequences."""
