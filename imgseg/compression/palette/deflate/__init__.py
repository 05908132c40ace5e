"""A deflate encoder (RFC 1951) for flat pictures, whose long runs mislead general ones."""
