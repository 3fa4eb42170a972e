"""`python -m causal_jax`, the same as `causal-jax`."""

import sys

from causal_jax.cli.main import main

sys.exit(main())
