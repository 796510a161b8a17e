"""Fetches images, builds Dynamo and checks flags before the workers start."""
