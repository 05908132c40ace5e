from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

import imgseg


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_a_mask_skips_the_tiles_that_only_its_bounding_box_touches(cli, photo, name):
    if name == "a.zarr":
        zarr.create_array(name, data=photo, chunks=(32, 32, 3))
        Path(name, "c/0/0/0").write_bytes(b"damaged")
    else:
        tifffile.imwrite(name, photo, tile=(32, 32), compression="zlib")
        with tifffile.TiffFile(name) as tiff, Path(name).open("r+b") as file:
            file.seek(tiff.pages[0].dataoffsets[0]), file.write(b"damaged")
    mask = np.zeros(photo.shape[:2], bool)
    mask[10:50, 35:50] = mask[35:50, 10:50] = True
    imgseg.write_labels("m.tif", mask)
    ran = cli(f"segment {name} -m qtd --max-pixels 2000 --mask m.tif -o b.tif")
    assert ran.status == 0, ran.err
    wanted = imgseg.segment(photo[10:50, 10:50], "qtd", mask=mask[10:50, 10:50]).labels
    np.testing.assert_array_equal(imgseg.read_labels("b.tif"), wanted)
