"""What the workflow's rules call: settings, selection, staleness and stages."""
