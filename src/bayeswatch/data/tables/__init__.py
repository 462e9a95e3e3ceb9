"""Frames, files and directories as tables of named columns, which are read and written in chunks of rows."""
