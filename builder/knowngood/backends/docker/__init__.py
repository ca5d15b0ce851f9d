"""Images and containers on one Docker engine. No other package imports the Docker SDK."""
