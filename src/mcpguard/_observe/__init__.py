"""The audit log and the diagnostic log. Nothing here can change a verdict."""
