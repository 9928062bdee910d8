"""The store in a SQLite file, which processes on one machine share."""
