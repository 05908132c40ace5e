"""Training for the U-Net of `objects`, on micrographs of nuclei and on drawn scenes."""
