"""From hints to labels: one object with its matte, or classes grown from scribbles."""
