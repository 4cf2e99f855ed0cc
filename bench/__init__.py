"""Benchmarks of ilk against its peers. Run `python -m bench --help`."""
