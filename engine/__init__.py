"""Everything labtui does, with no user interface."""
