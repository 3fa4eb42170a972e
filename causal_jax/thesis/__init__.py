"""The learners of the thesis and the baselines of the field."""
