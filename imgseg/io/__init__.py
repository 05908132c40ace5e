"""Reading and writing image files.

`read` and `write` are the entry points. They find each format's decoder and encoder in the table in
`formats`.
"""
