"""Guards the objects of agent frameworks: one file for each."""
