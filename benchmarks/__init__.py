"""kernax beside its peers, in one process. Run a module with `python -m benchmarks.<name>`."""
