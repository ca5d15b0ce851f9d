"""The places where a subject is provided and tested."""
