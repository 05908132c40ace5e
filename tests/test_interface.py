"""The released interface. Entries may be added here, and none may change or go."""

import inspect
import json
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import PIL.Image
import pytest
import tifffile

import imgseg
from imgseg.batch.exports import EXPORTS
from imgseg.cli.main import cli as commands
from tests import helpers
from tests.helpers import save

MERGING = "linkage=None, threshold='5%', adjacent=True, min_block=1, max_block=None, **features"
SIGNATURES = {
    "agreement": "labels, truth, ignore=None",
    "compare": "image, thresholds=None, *, methods=('qtd',), k=None, truth=None, ignore=None, "
    "silhouette=True, linkage=None, **features",
    "compress": "image, k=256, *, dither=None, loss=None, effort=None, max_bytes=None, "
    "min_psnr=None, palette=None, format='png'",
    "decode_qtd": "source, *, max_pixels=300000000",
    "dendrogram": f"image, *, {MERGING}",
    "encode_qtd": "image, max_error=0, *, max_bytes=None",
    "kmeans": "image, k=8, *, init='split', restarts=1, seed=0, **features",
    "merge": f"image, k='auto', *, cut=None, {MERGING}",
    "palette": "image, k=8",
    "quadtree": "image, threshold='10%', *, min_block=1, max_block=None",
    "read_image": "source, *, frame=None, max_pixels=300000000",
    "read_labels": "source, *, frame=None, max_pixels=300000000",
    "read_palette": "path",
    "silhouette": "image, labels, exact=None, **features",
    "write_labels": "path, labels",
}
ATTRIBUTES = {
    "Agreement": "ari rand_index variation_of_information covering",
    "Dendrogram": "cut linkage_matrix leaves heights auto_height",
    "Image": "pixels alpha nodata width height",
    "Palette": "colors shares",
    "Segmentation": "labels n_segments centers mean_image",
    "Silhouette": "value margin",
}
ERRORS = ("ImgsegError", "InputError", "OptionError", "OutputError")

RUN = "--include --max-pixels -j --jobs --scheduler --json -q --quiet"
OUTPUT = "-o --output -d --directory --format --force --skip-existing"
SCORES = "--truth --ignore --exact --space --spatial --texture --normalize --distance"
METHOD = (
    "-m --method -t --threshold -k --linkage --cut --no-adjacent --min-block --max-block "
    "--init --restarts --seed --no-silhouette"
)
FLAGS = {
    "segment": f"{METHOD} {SCORES} {OUTPUT} --export --frame",
    "score": f"{SCORES} --image --frame",
    "compare": f"{METHOD} {SCORES} --csv --plot --report --frame",
    "compress": f"{OUTPUT} -m --method --max-bytes --max-error -k --colors --loss --dither "
    "--effort --min-psnr --palette --shared-palette --in-place --frame",
    "decompress": OUTPUT,
    "palette": f"{OUTPUT} -k --colors --frame",
}

FILE = "input width height seconds"
SCORE = "segments silhouette silhouette_margin ari rand_index variation_of_information covering"
RESULT = "threshold psnr largest_error"
BYTES = "bytes_in bytes_out ratio"
KEYS = {
    "segment a.png --truth a.png": f"{FILE} {SCORE} {RESULT} outputs method linkage k",
    "score a.png --image a.png --truth a.png": f"{FILE} {SCORE}",
    "compare a.png --truth a.png -t9": f"{FILE} {SCORE} {RESULT} method setting recommended reason",
    "compress a.png": f"{FILE} {BYTES} outputs method k psnr",
    "compress a.png -m qtd": f"{FILE} {BYTES} outputs method max_error psnr largest_error",
    "decompress b.qtd": f"{FILE} {BYTES} outputs",
    "palette a.png": f"{FILE} k colors shares",
    "palette missing.png": "input error",
    "compress a.png missing.png": f"{BYTES} summary done failed skipped k psnr seconds",
}

# Added since the first release.

# What its functions have gained. Only a name reaches these, so none can take another's place.
ANNOTATIONS = "read_as=None names=None class_key=None"
ADDED_KEYWORDS = {
    "Dendrogram.cut": "markers=None",
    "agreement": "where=None",
    "compare": "exact=None bands=None mask=None scores=None rank_by=None max_segments=None "
    f"min_psnr=None csv=None plot=None report=None {ANNOTATIONS} frame=None max_pixels=300000000",
    "compress": "keep_metadata=False dither_pattern='diffusion'",
    "decode_qtd": "frame=None",
    "merge": "markers=None",
    "palette": "alpha=False",
    "read_image": "stored=False",
    "read_labels": f"{ANNOTATIONS} image=None image_name=None",
    "read_markers": "frame=None",
    "write_labels": "grey=False image=None",
}

AGAINST_TRUTH = "labels, truth, ignore=None, *, where=None"
HINTS = "box=None, keep=(), drop=(), *, markers=None"
SIGNATURES |= {
    "boundary_scores": AGAINST_TRUTH,
    "class_scores": f"{AGAINST_TRUTH}, match=None",
    "cutout": f"image, {HINTS}, linkage='learned'",
    "matte": f"image, mask, {HINTS}, crop=False",
    "measure": "labels, image=None",
    "object_scores": AGAINST_TRUTH,
    "objects": "image, polarity='auto', diameter='auto', *, drop_border=False",
    "overlay": "image, labels, *, fill=False, numbers=False",
    "polygons": "labels, simplify=0, *, image=None",
    "read_markers": "source, *, sides=False, max_pixels=300000000",
    "read_stack": "source, *, max_pixels=300000000",
    "register_qtd_opener": "",
    "segment": "image, method='merge', *, bands=None, mask=None, connected=False, min_area=1, "
    "**options",
    "shared_centers": "images, k=8, *, init='split', restarts=1, seed=0, **features",
    "thread_limit": "count",
    "write_image": "path, image",
    "write_polygons": "path, labels, simplify=0, *, image=None, image_name=None, classes=False, "
    "names=None",
}
# No caller can spell this name. It now takes the methods' options as well as the features.
SIGNATURES["compare"] = SIGNATURES["compare"].replace("**features", "**options")

CLASSES = "mean_iou mean_dice pixel_accuracy iou_by_class dice_by_class classes_matched"
OBJECTS = "object_precision object_recall object_f1 panoptic_quality true_objects"
BOUNDARIES = "boundary_f boundary_precision boundary_recall"
ATTRIBUTES |= {
    "BoundaryScores": BOUNDARIES,
    "Centers": "values predict",
    "ClassScores": f"{CLASSES} confusion",
    "ObjectScores": OBJECTS,
    "Stack": "frames axes",
}
ATTRIBUTES["Image"] += " cmyk mask metadata valid"
ATTRIBUTES["Segmentation"] += " predict"

READING = "--read-as --names --class-key"
SEGMENTING = "--bands --mask --connected --min-area --markers --polarity --diameter --drop-border"
EXPORTING = "--export --csv --fill --numbers --simplify --crop"
FLAGS["segment"] += (
    f" {READING} {SEGMENTING} {EXPORTING} --grey --shared-centers --scores --confusion"
)
FLAGS["score"] += f" {READING} --scores --match --confusion"
FLAGS["compare"] += f" {READING} {SEGMENTING} --scores --rank-by --max-segments --min-psnr"
FLAGS["compress"] += " --keep-metadata --dither-pattern"
FLAGS["decompress"] += " --frame"
FLAGS["palette"] += " --shared-palette"
FLAGS |= {
    "cutout": f"{OUTPUT} {READING} {EXPORTING} --box --keep --drop --markers --linkage --truth "
    "--ignore --scores --frame",
    "export": f"{OUTPUT} {READING} {EXPORTING} --grey --image --bands --truth --ignore --match "
    "--frame",
}
EXPORT_NAMES = (
    "labels overlay mean depth regions dendrogram "
    "geojson coco labelme yolo cutout mask disagreement"
)

AGREEMENT = "ari rand_index variation_of_information covering"
SUMMARY = "summary done failed skipped"
FAMILIES = f"segments {AGREEMENT} {CLASSES} {OBJECTS} {BOUNDARIES}"
POOLED = "pooled_object_f1 pooled_panoptic_quality"
SCORING = "--truth a.png --scores classes,objects,boundaries"
SEGMENTED = f"{FILE} outputs method segments psnr largest_error"
KEYS["compare a.png --truth a.png -t9"] += " winner command"
KEYS |= {
    "segment a.png -m kmeans -k 2 --no-silhouette": f"{SEGMENTED} k inertia",
    "segment a.png -m objects --truth a.png --no-silhouette": f"{SEGMENTED} {AGREEMENT} {OBJECTS}",
    f"score a.png {SCORING}": f"{FILE} {FAMILIES}",
    f"score a.png b.qtd {SCORING}": f"{SUMMARY} {FAMILIES} {POOLED} seconds",
    "cutout a.png --keep 3,3 --truth a.png": f"{FILE} outputs linkage area box iou",
    "export a.png --export regions": f"{FILE} outputs segments",
    "palette a.png b.qtd --shared-palette": SUMMARY,
}
KEYS_WITH_FRAMES = {
    "compress a.gif": KEYS["compress a.png"],
    "compress b.qtd -m qtd -d out": KEYS["compress a.png -m qtd"],
    "decompress b.qtd": KEYS["decompress b.qtd"],
    "palette a.gif": KEYS["palette a.png"],
}

# In order.
SIZES = "area perimeter equivalent_diameter major_axis minor_axis"
REGIONS = (
    "label area x y width height centroid_x centroid_y mean_grey perimeter equivalent_diameter "
    "major_axis minor_axis eccentricity solidity touches_border std_grey min_grey max_grey"
)
ON_A_MAP = " ".join(["unit", *(f"physical_{size}" for size in SIZES.split()), "map_x", "map_y"])
COLUMNS = {
    "export a.png --image a.png --export regions -o t.csv": REGIONS,
    "export a.png --image a.png --csv t.csv": f"input {REGIONS}",
    "export a.png --image map.tif --csv t.csv": f"input {REGIONS} {ON_A_MAP}",
    "cutout a.png --keep 3,3 --csv t.csv": f"input {REGIONS}",
    "segment a.png -m qtd --csv t.csv": f"input {REGIONS}",
    "score a.png --truth a.png --scores classes --confusion t.csv": "truth 0 200",
}


def is_added(function, parameter):
    added = ADDED_KEYWORDS.get(function.__qualname__, "").split()
    return parameter.kind == parameter.KEYWORD_ONLY and str(parameter) in added


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    bare = [each for each in bare if not is_added(function, each)]
    return str(inspect.Signature(bare))[1:-1]


def test_names_and_signatures():
    assert set(imgseg.__all__) == {*SIGNATURES, *ATTRIBUTES, *ERRORS}
    assert {name: parameters(getattr(imgseg, name)) for name in SIGNATURES} == SIGNATURES
    assert parameters(imgseg.Image).startswith("pixels, alpha=False, nodata=None")
    assert parameters(imgseg.Dendrogram.cut) == "self, k='auto', *, height=None"
    assert parameters(imgseg.Dendrogram.linkage_matrix) == "self, k=None"
    assert all(issubclass(getattr(imgseg, name), imgseg.ImgsegError) for name in ERRORS)


def test_attributes():
    pixels = np.eye(4, dtype=np.uint8)
    results = {
        "Agreement": imgseg.agreement(pixels, pixels),
        "Dendrogram": imgseg.dendrogram(pixels),
        "Image": imgseg.decode_qtd(imgseg.encode_qtd(pixels)),
        "Palette": imgseg.palette(pixels),
        "Segmentation": imgseg.quadtree(pixels),
        "Silhouette": imgseg.silhouette(pixels, pixels),
        "BoundaryScores": imgseg.boundary_scores(pixels, pixels),
        "Centers": imgseg.shared_centers([pixels]),
        "ClassScores": imgseg.class_scores(pixels, pixels),
        "ObjectScores": imgseg.object_scores(pixels, pixels),
        "Stack": imgseg.Stack([pixels]),
    }
    for name, result in results.items():
        assert type(result) is getattr(imgseg, name)
        assert set(ATTRIBUTES[name].split()) <= set(dir(result))


def test_flags():
    found = {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("-")}
        for name, command in commands.commands.items()
    }
    assert found.pop("warm-up") == set()
    assert found == {name: set(f"{flags} {RUN}".split()) for name, flags in FLAGS.items()}


@pytest.mark.parametrize("line", KEYS)
def test_json_keys(cli, line, tmp_path):
    pixels = np.eye(8, dtype=np.uint8) * 200
    save("a.png", pixels)
    (tmp_path / "b.qtd").write_bytes(imgseg.encode_qtd(pixels))
    assert set(cli(f"{line} --json").rows[-1]) == set(KEYS[line].split())


@pytest.mark.parametrize("name", ADDED_KEYWORDS)
def test_added_keywords(name):
    found = inspect.signature(resolve_name(f"imgseg:{name}")).parameters.values()
    keywords = {f"{e.name}={e.default!r}" for e in found if e.kind == e.KEYWORD_ONLY}
    assert set(ADDED_KEYWORDS[name].split()) <= keywords


def test_added_classes():
    assert parameters(imgseg.Stack) == "frames, axes=()"
    assert parameters(imgseg.Centers.predict) == "self, image"
    assert parameters(imgseg.Segmentation.predict) == "self, image"
    assert list(inspect.signature(imgseg.Image).parameters)[3:] == ["cmyk", "metadata", "mask"]
    assert imgseg.Stack([[[0]]]).axes[0]._fields == ("name", "length", "spacing", "unit")


@pytest.fixture
def files(cli):
    pixels = np.eye(8, dtype=np.uint8) * 200
    save("a.png", pixels)
    save("a.gif", pixels, save_all=True, append_images=[PIL.Image.fromarray(~pixels)], duration=50)
    tifffile.imwrite("map.tif", pixels, extratags=helpers.GEOTAGS)
    imgseg.write_image("b.qtd", imgseg.Stack([pixels, pixels]))


@pytest.mark.usefixtures("files")
def test_metadata():
    metadata = imgseg.read_image("map.tif").metadata
    assert metadata.transform._fields == tuple("abcdef")
    assert metadata.crs.epsg == 32633
    assert metadata.pixel_size._asdict() == {"width": 10, "height": 10, "unit": "m"}


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("line", KEYS_WITH_FRAMES)
def test_json_keys_with_frames(cli, line):
    assert set(cli(f"{line} --json").row) == {*KEYS_WITH_FRAMES[line].split(), "frames"}


@pytest.mark.usefixtures("files")
def test_json_keys_of_a_shared_palette(cli):
    row, _ = cli("palette a.png a.gif --shared-palette -o a.gpl --json").rows
    assert set(row) == {"input", "outputs", "k", "colors", "shares"}


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("line", COLUMNS)
def test_csv_columns(cli, line):
    assert cli(line).status == 0
    assert Path("t.csv").read_text().splitlines()[0].split(",") == COLUMNS[line].split()


@pytest.mark.usefixtures("files")
def test_exports_and_their_files(cli):
    assert set(EXPORTS) == set(EXPORT_NAMES.split())
    kinds = "geojson,coco,labelme,yolo,cutout,mask,disagreement"
    row = cli(f"export a.png --image a.png --truth a.png --export {kinds} --json").row
    names = "geojson coco.json labelme.json yolo.txt cutout.png mask.png disagreement.png"
    assert set(row["outputs"]) == {f"a.{name}" for name in names.split()}
    [feature] = json.loads(Path("a.geojson").read_text())["features"]
    assert set(feature["properties"]) == {*REGIONS.split(), "objectType", "measurements"}


def test_the_zarr_codec_keeps_its_name():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    codec = resolve_name(project["entry-points"]["zarr.codecs"]["imgseg.qtd"])
    assert codec(max_error=2).to_dict() == {"name": "imgseg.qtd", "configuration": {"max_error": 2}}
