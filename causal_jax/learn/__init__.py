"""How a model is fitted, and how its parts are chosen."""
