"""Reads files that list many deployments: InferenceX's master configs and MAD's models.yaml."""
