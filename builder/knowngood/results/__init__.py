"""Result records, their folder, and the verdicts read from them."""
