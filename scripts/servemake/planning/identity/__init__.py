"""Describes a deployment as results store it, and decides what is part of its key."""
