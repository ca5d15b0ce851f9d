"""A cell's lock, installed in a folder with no root, no engine and no system package."""
