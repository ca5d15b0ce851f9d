"""What differs between two cells when the user's checks run in both: outcomes, values, time and memory."""
