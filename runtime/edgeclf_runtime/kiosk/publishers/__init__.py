"""Events and metrics for other programs."""
