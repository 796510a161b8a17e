"""Chooses which deployments and loads to measure next. It reads no file and keeps no state."""
