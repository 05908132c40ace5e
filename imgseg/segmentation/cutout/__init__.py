"""Interactive segmentation: one object is cut out from a box, clicks or scribbles.

`foreground` is the entry point. It checks the `hints`, builds a graph of `regions` (with DINOv2
`embeddings` if asked), classifies those with the graph `network`, and hands the result to
`refinement` for the pixels. `matting` turns the mask into a picture with a soft edge.
"""
