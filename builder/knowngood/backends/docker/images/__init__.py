"""Docker's part in a build: BuildKit, its cache, and the removal of images."""
