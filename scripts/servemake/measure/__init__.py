"""An endpoint to raw records. Knows no cluster."""
