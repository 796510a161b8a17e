"""Makes the prompts of a point, from random tokens, datasets or traces."""
