"""Guards the SDK's servers."""
