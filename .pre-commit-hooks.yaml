- id: imgseg-compress
  name: Shrink PNGs and GIFs
  description: Reduces each picture to a palette, in place, if that makes it smaller.
  entry: imgseg compress --in-place
  language: python
  types_or: [png, gif]
  require_serial: true # imgseg spreads the files over the cores itself.
