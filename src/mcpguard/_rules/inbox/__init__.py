"""`approver="inbox"`: questions wait in the storage, where any process can answer them."""
