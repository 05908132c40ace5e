"""Annotations that other tools read and write: COCO, labelme, GeoJSON, YOLO and scribbles.

Each format has one module. A reader turns a file into the shapes of `model`, which `rasterise`
draws as a label map, with the class numbers of `class_map`. A writer traces a label map. `files`
chooses the format and holds the public entry points.
"""
