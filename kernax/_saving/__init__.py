"""Saved models: the classes of the format, a description of a tree of them, and the file."""
