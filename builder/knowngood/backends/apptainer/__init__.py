"""The very image that was built, converted once and run under Apptainer."""
