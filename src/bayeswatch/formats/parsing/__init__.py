"""Tokenizers, number parsing and XML for the text formats. Every error gives its line number."""
