"""A plan to scripts, and the supervisor that runs them."""
