"""Tables to plots and HTML."""
