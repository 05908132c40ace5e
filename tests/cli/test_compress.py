import json
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
from skimage.metrics import peak_signal_noise_ratio

import imgseg
from tests.helpers import GEOTAGS, files_under, halves, rgba, save, swapped_profile


def test_names_sizes_and_psnr(cli, photo):
    save("a.png", photo)
    row = cli("compress a.png -k 32 --json").row
    data = Path("a.min.png").read_bytes()
    assert data == imgseg.compress(photo, 32)
    assert (row["bytes_in"], row["bytes_out"]) == (Path("a.png").stat().st_size, len(data))
    assert row["psnr"] == pytest.approx(peak_signal_noise_ratio(photo, rgba(data)[..., :3]))
    assert cli("compress a.png -d out --format gif --json").row["outputs"] == ["out/a.gif"]
    assert PIL.Image.open(cli("compress a.png -o b.webp --json").row["outputs"][0]).format == "WEBP"
    assert cli("compress a.png -d .").refused(2, "read by this run")


def test_what_cannot_shrink_is_kept(cli, photo):
    best = imgseg.compress(photo, 16, effort=10)
    Path("best.png").write_bytes(best)
    ran = cli("compress best.png --effort 1")
    assert (ran.status, "original is kept" in ran.err) == (0, True)
    assert Path("best.min.png").read_bytes() == best
    size = save("a.jpg", photo, quality=20).stat().st_size
    assert f"bytes against {size:,}" in cli("compress a.jpg").err
    assert Path("a.min.png").stat().st_size > size


def test_in_place_takes_only_shallow_pngs(cli, photo):
    Path("deep.png").write_bytes(imagecodecs.png_encode(photo * np.uint16(257)))
    for path in (save("a.jpg", photo), save("liar.png", photo, format="bmp"), Path("deep.png")):
        before = path.read_bytes()
        assert cli("compress --in-place", path).refused(1, "only PNGs of up to 8 bits")
        assert path.read_bytes() == before
    assert cli("compress --in-place", save("a.png", photo)).status == 0
    assert Path("a.png").read_bytes() == imgseg.compress(photo)


def test_a_limit_that_cannot_be_met_writes_nothing(cli, photo):
    save("a.png", photo)
    assert cli("compress a.png --max-bytes 0.05KB").refused(1, "smallest reachable")
    assert cli("compress a.png --min-psnr 80").refused(1, "best reachable")
    assert files_under(".") == ["a.png"]
    assert 2500 < cli("compress a.png --max-bytes 3KB --json").row["bytes_out"] <= 3000


def test_a_limit_that_costs_most_colours_says_so(cli, photo):
    ran = cli("compress --max-bytes 500 --json", save("a.png", photo))
    assert f"only {ran.row['k']} colours fit" in ran.err
    assert len(np.unique(PIL.Image.open("a.min.png"))) == ran.row["k"] < 16


def test_psnr_counts_the_bits_that_deep_samples_lose(cli, random):
    deep = random.integers(0, 65536, (40, 40), np.uint16)
    row = cli("compress --json", save("deep.png", deep)).row
    restored = rgba(Path("deep.min.png").read_bytes())[..., 0] * np.uint16(257)
    assert row["psnr"] == pytest.approx(peak_signal_noise_ratio(deep, restored), abs=0.01)
    assert cli("compress --json", save("same.png", restored)).row["psnr"] is None


def test_twelve_bits_in_sixteen_are_not_reduced_to_black(cli, astronaut):
    grey = astronaut[..., 1]
    assert "to 8 bits" in cli("compress", save("a.png", grey * np.uint16(16))).err
    assert np.abs(rgba(Path("a.min.png").read_bytes())[..., 0] - grey.astype(int)).max() <= 2


@pytest.mark.parametrize(("dtype", "scale"), [(np.int64, 1), (float, 1), (np.float32, 1 / 255)])
def test_colours_on_a_customary_scale_keep_their_values(dtype, scale):
    pixels = halves((40, 50, 60), (70, 80, 90))
    assert np.array_equal(rgba(imgseg.compress(pixels.astype(dtype) * scale))[..., :3], pixels)


def test_a_shared_palette_is_the_same_in_every_file_and_on_resuming(cli, photo):
    save("in/a.png", photo)
    save("in/b.png", photo[..., ::-1])
    save("in/c.jpg", photo)
    assert cli("compress in -d out -k 8 --shared-palette").status == 0
    assert files_under("out") == ["a.png", "b.png"]
    assert PIL.Image.open("out/a.png").getpalette() == PIL.Image.open("out/b.png").getpalette()
    before = Path("out/b.png").read_bytes()
    shared = imgseg.palette([photo, photo[..., ::-1]], 8, alpha=True)
    assert before == imgseg.compress("in/b.png", palette=shared)
    Path("out/b.png").unlink()
    cli("compress in -d out -k 8 --shared-palette --skip-existing")
    assert Path("out/b.png").read_bytes() == before


@pytest.mark.parametrize("extension", ["gpl", "hex", "json", "png", "pal", "act"])
def test_a_saved_palette_serves_compress(cli, extension, photo):
    save("a.png", photo)
    row = cli(f"palette a.png -k 5 -o p.{extension} --json").row
    assert sum(row["shares"]) == pytest.approx(1)
    assert all(code in cli("palette a.png -k 5").out for code in row["colors"])
    assert cli(f"compress a.png --palette p.{extension}").status == 0
    assert bytes(PIL.Image.open("a.min.png").getpalette()).hex() == "".join(row["colors"]).replace(
        "#", ""
    )


def test_one_palette_is_listed_for_a_set(cli, photo):
    save("in/a.png", photo)
    save("in/b.png", photo[..., ::-1])
    expected = imgseg.palette([photo, photo[..., ::-1]], 6).colors
    row, summary = cli("palette in -k 6 --shared-palette -o p.pal --json").rows
    assert (row["outputs"], summary["done"]) == (["p.pal"], 2)
    assert np.array_equal(imgseg.read_palette("p.pal"), expected)
    assert cli("palette in --shared-palette -o in/a.png").refused(2, "read by this run")
    Path("in/bad.png").write_bytes(b"no")
    assert cli("palette in -k 6 --shared-palette -d out").refused(1, "bad.png")
    assert np.array_equal(imgseg.read_palette("out/shared.palette.gpl"), expected)


@pytest.mark.parametrize(
    "arguments",
    [
        "--max-error 2",
        "-m qtd -k 8",
        "-k 1",
        "--loss 101",
        "--dither-pattern ordered --loss 9",
        "--max-bytes big",
        "-o a.jpg",
        "-o a.qtd",
        "-m qtd --max-error 1 --max-bytes 9",
    ],
)
def test_wrong_usage(cli, arguments, photo):
    assert cli(f"compress {arguments}", save("a.png", photo)).refused(2)


def test_qtd_there_and_back_with_profile_dpi_and_hidden_colours(cli, photo):
    pixels = np.dstack([photo, halves(0, 200, side=100)[:78, :95]])
    save("a.png", pixels, icc_profile=swapped_profile(), dpi=(300, 300))
    assert cli("compress a.png -m qtd --max-error 3 --json").row["largest_error"] == 3
    assert cli("decompress a.qtd --json").row["outputs"] == ["a.restored.png"]
    restored = PIL.Image.open("a.restored.png")
    assert np.abs(np.asarray(restored, int) - pixels).max(axis=(0, 1)).tolist() == [3, 3, 3, 0]
    assert restored.info == PIL.Image.open("a.png").info


def test_qtd_keeps_georeferencing_nodata_and_cmyk(cli, random):
    bands = random.integers(-50, 50, (20, 30, 5), np.int16)
    tags = [*GEOTAGS, (42113, "s", 0, "-7")]
    tifffile.imwrite(
        "map.tif", bands, photometric="minisblack", planarconfig="contig", extratags=tags
    )
    inks = random.integers(0, 256, (9, 9, 4), np.uint8)
    tifffile.imwrite("print.tif", inks, photometric="separated")
    cli("compress map.tif print.tif -m qtd -d packed")
    assert cli("decompress packed -d out").status == 0
    with tifffile.TiffFile("out/map.restored.tif") as ours, tifffile.TiffFile("map.tif") as theirs:
        assert np.array_equal(ours.asarray(), bands)
        assert json.dumps(ours.geotiff_metadata) == json.dumps(theirs.geotiff_metadata)
        assert ours.pages[0].nodata == -7
    picture = PIL.Image.open("out/print.restored.tif")
    assert (picture.mode, np.asarray(picture).tolist()) == ("CMYK", inks.tolist())
    assert cli("decompress packed/map.qtd -o map.png").refused(1, ".tif")


def test_measurements_that_get_a_palette_are_pointed_to_qtd(cli, photo):
    tifffile.imwrite("heights.tif", photo[..., 0] * np.float32(3.5))
    save("photo.tif", photo)
    assert "--method qtd keeps its values" in cli("compress heights.tif").err
    assert "qtd" not in cli("compress photo.tif").err
