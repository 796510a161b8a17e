"""Each rule is a function from a subject to its problems, and a line in checks/table.py."""
