"""The outlines of a label map as polygons."""
