"""Losses. Each is convex in the score f, and works entry by entry."""
