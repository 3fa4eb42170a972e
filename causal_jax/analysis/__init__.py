"""What a model says about data: scores, tests and the verdict."""
