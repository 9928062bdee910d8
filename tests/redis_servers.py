"""Real Redis servers on loopback, as pytest fixtures."""
