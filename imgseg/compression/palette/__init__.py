"""Compression by palette: choosing the colours, then indices that deflate well."""
