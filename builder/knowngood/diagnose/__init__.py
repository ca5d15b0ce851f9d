"""Finding out what is wrong: with a log, with a bug report's environment, or with this host."""
