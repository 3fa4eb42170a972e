"""How the mechanisms of series are fitted."""
