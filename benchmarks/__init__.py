"""Side-by-side measurements. Run one from the checkout's root, as in `python -m benchmarks.throughput`."""
