"""Adapters for the libraries that bayeswatch is compared with, and the programs that run them in other processes."""
