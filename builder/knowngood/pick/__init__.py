"""``pick``: chooses a proven image or lock from a table, and says why."""
