"""Objects on a background: a small network maps them, and a watershed parts those that touch."""
