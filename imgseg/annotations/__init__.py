"""Annotations that other tools read and write: COCO, labelme, GeoJSON, YOLO and scribbles.

Each format has one module, which reads a file into the objects of `model` and writes those objects,
or the outlines of a label map. `geometry` adapts a shape that a format cannot hold, `placement`
brings shapes from the map to a picture's pixels, `class_map` numbers the classes, and `rasterise`
draws a label map where one is wanted. `files` chooses the format and holds the public entry points.
"""
