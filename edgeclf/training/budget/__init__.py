"""`train --max-size-mb --max-latency-ms`: selects the most accurate model within a budget."""
