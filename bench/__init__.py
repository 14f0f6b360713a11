import edgeclf_runtime  # noqa: F401  Turns telemetry off before any peer's library is imported.
