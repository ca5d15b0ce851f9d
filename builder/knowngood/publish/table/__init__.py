"""The compatibility table and its formats."""
