"""Local representations: g, f, the ways to train them, and their scores."""
