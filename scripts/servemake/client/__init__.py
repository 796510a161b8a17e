"""Sends load and accuracy checks to an endpoint. It knows nothing of clusters."""
