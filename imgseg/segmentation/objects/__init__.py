"""Instance segmentation of cells, grains and other objects on a background.

`preprocessing` normalises the image, `network` predicts a depth map, and `watershed` splits that
into objects. `detection` is the entry point, and chooses the scale at which those steps run.
"""
