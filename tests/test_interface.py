"""The public interface, as tables. Entries may be added, and none may change or go.

A function may gain only keyword-only parameters, so that existing calls keep their meaning.
The tables are compared for equality, so a new name, flag, choice or key fails until it is entered.
"""

import inspect
import json
import re
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import click
import numpy as np
import PIL.Image
import pytest
import tifffile

import imgseg
from imgseg.batch.exports import EXPORTS
from imgseg.batch.tables import ALL_SCORES
from imgseg.cli.main import cli as commands
from imgseg.segmentation.methods import METHODS
from tests import helpers
from tests.helpers import save

ROOT = Path(__file__).parents[1]

# Python.

SIGNATURES = {
    "agreement": "labels, truth, ignore=None, *, where=None",
    "boundary_scores": "labels, truth, ignore=None, *, where=None",
    "class_scores": "labels, truth, ignore=None, *, where=None, match=None",
    "compare": (
        "image, thresholds=None, *, methods=('qtd',), k=None, truth=None, ignore=None, "
        "silhouette=True, linkage=None, exact=None, bands=None, mask=None, scores=None, "
        "rank_by=None, max_segments=None, min_psnr=None, csv=None, plot=None, report=None, "
        "read_as=None, names=None, class_key=None, frame=None, max_pixels=300000000, **options"
    ),
    "compress": (
        "image, k=256, *, dither=None, loss=None, effort=None, max_bytes=None, min_psnr=None, "
        "palette=None, format='png', keep_metadata=False, dither_pattern='diffusion', quality=None"
    ),
    "cutout": "image, box=None, keep=(), drop=(), *, markers=None, linkage='learned'",
    "decode_qtd": "source, *, frame=None, max_pixels=300000000",
    "dendrogram": (
        "image, *, linkage=None, threshold='5%', adjacent=True, min_block=1, max_block=None, "
        "**features"
    ),
    "encode_qtd": "image, max_error=0, *, max_bytes=None",
    "kmeans": "image, k=8, *, init='split', restarts=1, seed=0, **features",
    "matte": (
        "image, mask, box=None, keep=(), drop=(), *, markers=None, crop=False, background=None"
    ),
    "measure": "labels, image=None, *, pixel_size=None, names=None",
    "merge": (
        "image, k='auto', *, cut=None, markers=None, linkage=None, threshold='5%', adjacent=True, "
        "min_block=1, max_block=None, **features"
    ),
    "object_scores": "labels, truth, ignore=None, *, where=None",
    "objects": (
        "image, polarity='auto', diameter='auto', *, drop_border=False, sensitivity=0.5, "
        "max_area=None"
    ),
    "overlay": "image, labels, *, fill=False, numbers=False",
    "palette": "image, k=8, *, alpha=False",
    "polygons": "labels, simplify=0, *, image=None",
    "quadtree": "image, threshold='10%', *, min_block=1, max_block=None",
    "read_image": "source, *, frame=None, max_pixels=300000000, stored=False",
    "read_labels": (
        "source, *, frame=None, max_pixels=300000000, read_as=None, names=None, class_key=None, "
        "image=None, image_name=None"
    ),
    "read_markers": "source, *, sides=False, max_pixels=300000000, frame=None",
    "read_model": "source",
    "read_palette": "path",
    "read_stack": "source, *, max_pixels=300000000",
    "register_qtd_opener": "",
    "segment": (
        "image, method='merge', *, bands=None, mask=None, connected=False, min_area=1, "
        "window=None, **options"
    ),
    "segment_frames": "stack, method='merge', *, frame='all', max_pixels=300000000, **options",
    "segment_tiled": (
        "source, output, method='qtd', *, level=0, frame=None, window=None, mask=None, "
        "bands=None, scheduler=None, **options"
    ),
    "shared_centers": "images, k=8, *, init='split', restarts=1, seed=0, **features",
    "silhouette": "image, labels, exact=None, **features",
    "summary": "labels, image=None, *, pixel_size=None, names=None",
    "thread_limit": "count",
    "train": (
        "images, labels, kind='classes', *, names=(), with_background=False, steps=1200, "
        "seed=0, progress=None"
    ),
    "write_image": "path, image",
    "write_labels": "path, labels, *, grey=False, image=None",
    "write_polygons": (
        "path, labels, simplify=0, *, image=None, image_name=None, classes=False, names=None"
    ),
    "Stack": "frames, axes=()",
    "Centers.predict": "self, image",
    "Dendrogram.cut": "self, k='auto', *, height=None, markers=None",
    "Dendrogram.linkage_matrix": "self, k=None",
    "Model.predict": "self, image",
    "Model.save": "self, path",
    "Segmentation.mean_image": "self",
    "Segmentation.predict": "self, image",
}
ATTRIBUTES = {
    "Agreement": "ari rand_index variation_of_information covering",
    "BoundaryScores": "boundary_f boundary_precision boundary_recall",
    "Centers": "values predict",
    "ClassScores": (
        "mean_iou mean_dice pixel_accuracy iou_by_class dice_by_class classes_matched confusion"
    ),
    "Dendrogram": "cut linkage_matrix leaves heights auto_height",
    "Image": "pixels alpha nodata width height cmyk mask metadata valid shape dtype",
    "Model": "kind classes names scale bands training predict save",
    "Metadata": "transform crs pixel_size icc_profile dpi band_names",
    "ObjectScores": "object_precision object_recall object_f1 panoptic_quality true_objects",
    "Palette": "colors shares",
    "Segmentation": "labels n_segments centers mean_image predict psnr names class_of confidence",
    "Silhouette": "value margin",
    "Stack": "frames axes",
}
# These attributes serve other modules of the package. They are not promised, and may change or go.
INTERNAL = {
    "Centers": "feature_map",
    "Image": "bands channels samples take_bands within",
    "Metadata": (
        "calibration channel_pages colour_table geotags indices of_bands offsets placement "
        "png_colour scales units with_pixel_size"
    ),
    "Model": "encode grid layers margin normalisation path predict_part",
    "Segmentation": (
        "background by_class fixed image label_map model overlay_style placed unsplit window"
    ),
}
ERRORS = ("ImgsegError", "InputError", "OptionError", "OutputError")

# The command line.

RUN = "--include --max-pixels -j --jobs --scheduler --json -q --quiet --frame"
OUTPUT = "-o --output -d --directory --format --force --skip-existing"
TRUTH = "--truth --ignore --read-as --names --class-key"
FEATURES = "--space --spatial --texture --normalize --distance"
SCORING = f"{TRUTH} {FEATURES} --scores --exact"
METHOD = (
    "-m --method -t --threshold -k --colors --linkage --cut --no-adjacent --min-block --max-block "
    "--markers --init --restarts --seed --polarity --diameter --drop-border "
    "--sensitivity --max-area "
    "--bands --mask --connected --min-area --no-silhouette --model"
)
EXPORTING = f"{OUTPUT} --export --csv --fill --numbers --simplify --crop --background"
MEASURING = "--summary --pixel-size"
FLAGS = {
    "paint": "-d --directory --names --port --no-browser",
    "segment": (
        f"{RUN} {METHOD} {SCORING} {EXPORTING} {MEASURING} --grey --shared-centers --confusion "
        "--window --level --tiled"
    ),
    "cutout": f"{RUN} {TRUTH} {EXPORTING} --box --keep --drop --markers --linkage --scores",
    "export": f"{RUN} {TRUTH} {EXPORTING} {MEASURING} --grey --image --bands --match",
    "score": f"{RUN} {SCORING} --image --match --confusion",
    "compare": (
        f"{RUN} {METHOD} {SCORING} --rank-by --max-segments --min-psnr --csv --plot --report --loss"
        " --level --tiled"
    ),
    "compress": (
        f"{RUN} {OUTPUT} -m --method --max-bytes --max-error -k --colors --loss --dither "
        "--dither-pattern --effort --min-psnr --palette --shared-palette --in-place --keep-metadata"
        " --quality --check"
    ),
    "decompress": f"{RUN} {OUTPUT}",
    "palette": f"{RUN} {OUTPUT} -k --colors --shared-palette",
    "train": f"{RUN} {TRUTH} --markers --with-background --mask --bands --steps --seed -o --output",
    "warm-up": "",
}
CHOICES = {  # Every value that any command takes for the flag. Those of --export follow.
    "-m": "merge qtd kmeans objects model palette",
    "--linkage": "learned semantic single complete average weighted ward",
    "--init": "split kmeans++ random",
    "--polarity": "auto bright dark",
    "--space": "rgb lab oklab",
    "--normalize": "none minmax zscore",
    "--read-as": "classes objects",
    "--scores": "classes objects boundaries",
    "--dither-pattern": "diffusion ordered",
    "--rank-by": (
        "psnr quality largest_error silhouette ari rand_index variation_of_information covering "
        "mean_iou mean_dice pixel_accuracy object_precision object_recall object_f1 "
        "panoptic_quality boundary_f"
    ),
}
EXPORT_NAMES = (
    "labels overlay mean depth regions dendrogram "
    "geojson coco labelme yolo yolo-dataset cutout mask disagreement confidence"
)

# The keys of the last row that --json prints.

FILE = "input width height seconds"
SUMMARY = "summary done failed skipped"
BYTES = "bytes_in bytes_out ratio"
AGREEMENT = "ari rand_index variation_of_information covering"
SCORED = f"segments silhouette silhouette_margin {AGREEMENT}"
SEGMENTED = f"{FILE} method segments psnr largest_error"
CLASSES = "mean_iou mean_dice pixel_accuracy iou_by_class dice_by_class classes_matched"
OBJECTS = "object_precision object_recall object_f1 panoptic_quality true_objects"
BOUNDARIES = "boundary_f boundary_precision boundary_recall"
FAMILIES = f"segments {AGREEMENT} {CLASSES} {OBJECTS} {BOUNDARIES}"
EVERY_FAMILY = "--truth a.png --scores classes,objects,boundaries"
BY_PALETTE = f"{FILE} {BYTES} outputs method k psnr"
BY_QTD = f"{FILE} {BYTES} outputs method max_error psnr largest_error"
KEYS = {
    "segment a.png --truth a.png": f"{SEGMENTED} {SCORED} outputs threshold linkage k",
    "segment a.png -m kmeans -k 2 --no-silhouette": f"{SEGMENTED} outputs k inertia",
    "segment a.png -m objects --truth a.png --no-silhouette": (
        f"{SEGMENTED} outputs {AGREEMENT} {OBJECTS}"
    ),
    "segment a.png -m qtd --tiled": f"{SEGMENTED} outputs threshold",
    "segment a.png -m kmeans --tiled": f"{SEGMENTED} outputs inertia k",
    "compare a.png --tiled": f"{SEGMENTED} threshold setting",
    "cutout a.png --keep 3,3 --truth a.png": f"{FILE} outputs linkage area box iou",
    "segment stack.qtd -m qtd --frame 1-1 --no-silhouette": f"{SEGMENTED} outputs threshold frame",
    "export a.png --export regions": f"{FILE} outputs segments",
    "score a.png --image a.png --truth a.png": f"{FILE} {SCORED}",
    f"score a.png {EVERY_FAMILY}": f"{FILE} {FAMILIES}",
    f"score a.png b.qtd {EVERY_FAMILY}": (
        f"{SUMMARY} {FAMILIES} pooled_object_f1 pooled_panoptic_quality seconds"
    ),
    "compare a.png --truth a.png -t9": (
        f"{SEGMENTED} {SCORED} threshold setting recommended reason winner command"
    ),
    "compare a.png -m palette -k 2 --loss 0": (
        f"{FILE} {BYTES} method k loss psnr quality setting recommended reason winner command"
    ),
    "compress a.png": BY_PALETTE,
    "compress a.png --quality 80": f"{BY_PALETTE} quality",
    "compress a.png --check": BY_PALETTE,
    "compress a.png missing.png --check": f"{SUMMARY} {BYTES}",
    "compress a.gif": f"{BY_PALETTE} frames",
    "compress a.png missing.png": f"{SUMMARY} {BYTES} k psnr seconds",
    "compress a.png -m qtd": BY_QTD,
    "compress stack.qtd -m qtd -d out": f"{BY_QTD} frames",
    "decompress b.qtd": f"{FILE} {BYTES} outputs",
    "decompress stack.qtd": f"{FILE} {BYTES} outputs frames",
    "palette a.png": f"{FILE} k colors shares",
    "palette a.gif": f"{FILE} k colors shares frames",
    "palette a.png b.qtd --shared-palette": SUMMARY,
    "train a.png --truth a.png --steps 1 -o m.npz": (
        "outputs kind classes bands scale pictures skipped steps seed held_out seconds"
    ),
    "palette missing.png": "input error",
    "segment a.png -m qtd": f"{SEGMENTED} outputs threshold silhouette silhouette_margin",
    "segment a.png --model given.npz --truth a.png --no-silhouette": (
        f"{SEGMENTED} outputs {AGREEMENT} {CLASSES}"
    ),
    "segment a.png b.qtd -m kmeans -k 2": (
        f"{SUMMARY} segments k inertia psnr largest_error silhouette silhouette_margin seconds"
    ),
    "cutout a.png b.qtd --keep 3,3 --truth a.png": f"{SUMMARY} area iou seconds",
    "export a.png b.qtd --export mask": f"{SUMMARY} segments seconds",
    "compare a.png b.qtd -t9 --no-silhouette": (
        f"{SUMMARY} method setting threshold segments psnr largest_error seconds "
        "recommended winner command"
    ),
}

# The columns of CSV files, in order.

SIZES = "area perimeter equivalent_diameter major_axis minor_axis"
REGIONS = (
    "label area x y width height centroid_x centroid_y mean_grey perimeter equivalent_diameter "
    "major_axis minor_axis eccentricity solidity touches_border std_grey min_grey max_grey"
)
PHYSICAL = " ".join(["unit", *(f"physical_{size}" for size in SIZES.split())])
ON_A_MAP = f"{PHYSICAL} map_x map_y"
VERDICT = "seconds setting command recommended winner reason"
COLUMNS = {
    "export a.png --image a.png --export regions -o t.csv": REGIONS,
    "export a.png --image a.png --csv t.csv": f"input {REGIONS}",
    "export a.png --image map.tif --csv t.csv": f"input {REGIONS} {ON_A_MAP}",
    "cutout a.png --keep 3,3 --csv t.csv": f"input {REGIONS}",
    "segment a.png -m qtd --csv t.csv": f"input {REGIONS}",
    "segment a.png -m kmeans --csv t.csv": f"input {REGIONS} class_id class",
    "segment stack.qtd -m qtd --frame all --csv t.csv": f"input frame {REGIONS}",
    "export a.png --summary t.csv": "input frame count area area_object percent_object",
    "segment a.png -m kmeans -k 1 --connected --pixel-size 1um --summary t.csv": (
        "input frame count area count_1 area_1 percent_1 unit physical_area physical_area_1"
    ),
    "export a.png --names names.txt --summary t.csv": (
        "input frame count area area_background percent_background area_a percent_a area_b "
        "percent_b foreground_percent_a foreground_percent_b"
    ),
    "score a.png --truth a.png --scores classes --confusion t.csv": "truth 0 200",
    "segment a.png -m kmeans --connected --pixel-size 1um --csv t.csv": (
        f"input {REGIONS} {PHYSICAL} class_id class"
    ),
    "segment a.png -m kmeans -k 1 --summary t.csv": "input frame count area area_1 percent_1",
    "segment a.png -m qtd --tiled --export none --csv t.csv": f"input {REGIONS}",
    "compare a.png -t9 --csv t.csv": (
        "input width height method threshold segments psnr largest_error "
        f"silhouette silhouette_margin {VERDICT}"
    ),
    "compare a.png -t9 --tiled --csv t.csv": (
        "input setting width height method threshold segments psnr largest_error seconds"
    ),
    "compare a.png -m palette -k 2 --loss 0 --csv t.csv": (
        f"input width height method loss k psnr quality {BYTES} {VERDICT}"
    ),
}


@pytest.fixture(scope="module")
def model():
    pixels = np.eye(4, dtype=np.uint8)
    return imgseg.train(pixels, pixels + 1, steps=1)


@pytest.fixture
def files(cli, model):
    model.save("given.npz")
    pixels = np.eye(8, dtype=np.uint8) * 200
    save("a.png", pixels)
    save("a.gif", pixels, save_all=True, append_images=[PIL.Image.fromarray(~pixels)], duration=50)
    tifffile.imwrite("map.tif", pixels, extratags=helpers.GEOTAGS)
    Path("b.qtd").write_bytes(imgseg.encode_qtd(pixels))
    Path("names.txt").write_text("1 a\n200 b\n")
    imgseg.write_image("stack.qtd", imgseg.Stack([pixels, pixels]))


def parameters(function):
    """Spell a function's parameters and defaults, without the annotations."""
    found = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in found]))[1:-1]


def test_names():
    functions = {name for name in SIGNATURES if "." not in name}
    assert set(imgseg.__all__) == {*functions, *ATTRIBUTES, *ERRORS}
    assert all(issubclass(getattr(imgseg, name), imgseg.ImgsegError) for name in ERRORS)


def test_signatures():
    assert {name: parameters(resolve_name(f"imgseg:{name}")) for name in SIGNATURES} == SIGNATURES


def test_the_fields_of_images_and_axes():
    assert parameters(imgseg.Image).startswith("pixels, alpha=False, nodata=None")
    assert list(inspect.signature(imgseg.Image).parameters)[3:] == ["cmyk", "metadata", "mask"]
    assert imgseg.Stack([[[0]]]).axes[0]._fields == ("name", "length", "spacing", "unit")


def public_attributes(result):
    inherited = dir(tuple) if isinstance(result, tuple) else ()
    return {name for name in dir(result) if name[0] != "_" and name not in inherited}


def test_attributes(model):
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
        "Metadata": imgseg.Metadata(),
        "Model": model,
        "ObjectScores": imgseg.object_scores(pixels, pixels),
        "Stack": imgseg.Stack([pixels]),
    }
    for name, result in results.items():
        assert type(result) is getattr(imgseg, name)
    assert {name: public_attributes(result) for name, result in results.items()} == {
        name: {*promised.split(), *INTERNAL.get(name, "").split()}
        for name, promised in ATTRIBUTES.items()
    }


def test_every_method_has_its_signature_pinned():
    for name, promised in ATTRIBUTES.items():
        for attribute in promised.split():
            if inspect.isfunction(getattr(getattr(imgseg, name), attribute, None)):
                assert f"{name}.{attribute}" in SIGNATURES


def test_flags():
    found = {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("-")}
        for name, command in commands.commands.items()
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}


def test_choices():
    found = {}
    for command in commands.commands.values():
        for option in command.params:
            offered = option.shell_complete(click.Context(command), "")
            if values := {each.value for each in offered if each.type == "plain"}:
                found.setdefault(option.opts[0], set()).update(values)
    pinned = CHOICES | {"--export": f"{EXPORT_NAMES} none"}
    assert found == {flag: set(values.split()) for flag, values in pinned.items()}


def test_every_command_method_score_and_documented_key_has_its_json_pinned():
    pinned = {"picture", *" ".join(KEYS.values()).split()}  # The next test pins "picture".
    with_json = {name for name, flags in FLAGS.items() if "--json" in flags}
    assert {line.split()[0] for line in KEYS} == with_json
    chosen = re.findall(r"^segment a.png (?:-m |--(?=model))(\w+)", "\n".join(KEYS), re.MULTILINE)
    assert {"merge", *chosen} == set(METHODS)
    manual = (ROOT / "docs/commands.md").read_text("utf-8").partition("| Keys |")[2]
    first_cells = "".join(re.findall(r"^\| (`[^|]*)", manual, re.MULTILINE))
    assert {*re.findall(r"`(\w+)`", first_cells), *ALL_SCORES} <= pinned


@pytest.mark.usefixtures("files")
def test_json_keys_of_a_data_set(cli):
    assert cli("export a.png b.qtd --export coco -o set.json").status == 0
    row = cli("export set.json --export labels -d out --json").rows[0]
    assert set(row) == {*FILE.split(), "picture", "outputs", "segments"}
    assert (row["input"], row["picture"]) == ("set.json", "a.png")


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("classes", "mean_iou iou_by_class pixels"), ("objects", "object_f1 true_objects")],
)
def test_json_keys_within_the_row_of_train(cli, kind, keys):
    y, x = np.indices((96, 96))
    labels = (y % 12 < 7) * (x % 12 < 7) * (1 + (y // 12 * 8 + x // 12) * (kind == "objects"))
    save("a.png", (labels > 0) * np.uint8(200))
    save("true.png", labels.astype(np.uint8))
    row = cli(f"train a.png --truth true.png --read-as {kind} --steps 2 -o m.npz --json").row
    assert set(row["held_out"]) == set(keys.split())
    class_keys = {key for each in row["classes"] for key in each}
    assert class_keys == ({"number", "name", "labelled_pixels"} if kind == "classes" else set())


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("line", KEYS)
def test_json_keys(cli, line):
    assert set(cli(f"{line} --json").rows[-1]) == set(KEYS[line].split())


@pytest.mark.usefixtures("files")
def test_metadata():
    metadata = imgseg.read_image("map.tif").metadata
    assert metadata.transform._fields == tuple("abcdef")
    assert metadata.crs.epsg == 32633
    assert metadata.pixel_size._asdict() == {"width": 10, "height": 10, "unit": "m"}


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
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    codec = resolve_name(project["entry-points"]["zarr.codecs"]["imgseg.qtd"])
    assert codec(max_error=2).to_dict() == {"name": "imgseg.qtd", "configuration": {"max_error": 2}}
