"""The kinds of rule: a file or a folder for each. No kind knows of another."""
