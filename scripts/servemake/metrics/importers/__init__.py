"""Other tools' result files, recognised from their content."""
