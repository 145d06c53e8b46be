"""The estimators that learn their kernel, and how they read a raw table."""
