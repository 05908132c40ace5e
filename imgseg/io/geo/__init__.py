"""Geospatial files and coordinates: sidecar files, GDAL's XML, and reprojection."""
