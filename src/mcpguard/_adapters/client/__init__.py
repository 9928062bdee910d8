"""Guards the SDK's clients."""
