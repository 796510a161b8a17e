"""Rules over recipes and plans that yield findings."""
