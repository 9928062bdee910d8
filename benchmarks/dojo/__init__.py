"""A replay of AgentDojo's tasks and attacks through a guard, with no model and no network."""
