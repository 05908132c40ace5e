"""Annotations from other tools, drawn as label maps: labelme, COCO and GeoJSON."""
