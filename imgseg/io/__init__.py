"""Files in and out: images, masks, label maps and palettes."""
