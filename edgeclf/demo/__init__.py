"""Generated videos of a sorting table, for the demo, the tests and the benchmarks."""
