"""One file for each kind of rule: its value, its form in a file, and its steps."""
