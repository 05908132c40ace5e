"""The local page of `imgseg paint`, on which people mark pictures and see the result at once.

`marks` keeps one picture's strokes and box on disk, and `workspace` holds the pictures, the class
names and the places of all files. `cutting` and `learning` turn the marks into a cutout or a model.
`layers` encodes what the browser draws, `server` answers its requests, and `page/` is the page.
"""
