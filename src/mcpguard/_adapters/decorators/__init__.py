"""A function's signature, and the wrapper that judges its calls."""
