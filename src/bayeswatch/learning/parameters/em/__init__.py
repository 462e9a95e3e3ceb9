"""Expectation maximisation (EM), for the families with missing values or latent variables."""
