"""kernax beside its peers. Run `python -m benchmarks`, or one module as `benchmarks.<name>`."""
