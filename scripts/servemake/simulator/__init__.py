"""Stand-ins for engines and routers, for the quickstart, rehearsals and tests."""
