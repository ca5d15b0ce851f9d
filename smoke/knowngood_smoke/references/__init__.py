"""Right answers, worked out from definitions with plain Python or elementwise float64 arithmetic."""
