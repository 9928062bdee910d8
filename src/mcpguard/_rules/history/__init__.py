"""The condition `after`, and the marks that earlier calls leave in the storage for it."""
