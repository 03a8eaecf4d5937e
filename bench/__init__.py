"""Benchmarks of sild_kernels against its peers. Run `python -m bench --help` from the clone."""
