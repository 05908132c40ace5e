"""The local page of `imgseg paint`, on which people mark pictures and see the result at once.

`marks` keeps one picture's strokes and box on disk. `workspace` holds the pictures and the class
names, and makes cutouts. `learning` trains a model on the strokes. `page/` is what runs in the
browser, and `server` answers its requests.
"""
