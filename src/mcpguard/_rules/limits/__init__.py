"""`rate_limit`, `quota` and `max_in_flight`: the rules that draw on a count in the storage."""
