"""The released interface. Entries may be added here, and none may change or go."""

import inspect

import numpy as np
import pytest

import imgseg
from imgseg.cli.main import cli as commands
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


def parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1]


def test_names_and_signatures():
    assert set(imgseg.__all__) == {*SIGNATURES, *ATTRIBUTES, *ERRORS}
    assert {name: parameters(getattr(imgseg, name)) for name in SIGNATURES} == SIGNATURES
    assert parameters(imgseg.Image).startswith("pixels, alpha=False, nodata=None")
    assert parameters(imgseg.Dendrogram.cut) == "self, k='auto', *, height=None, markers=None"
    assert parameters(imgseg.Dendrogram.linkage_matrix) == "self, k=None"
    assert all(issubclass(getattr(imgseg, name), imgseg.ImgsegError) for name in ERRORS)


def test_attributes():
    pixels = np.eye(4, dtype=np.uint8)
    results = {
        "Agreement": imgseg.agreement(pixels, pixels),
        "BoundaryScores": imgseg.boundary_scores(pixels, pixels),
        "ClassScores": imgseg.class_scores(pixels, pixels),
        "ObjectScores": imgseg.object_scores(pixels, pixels),
        "Stack": imgseg.Stack([pixels]),
        "Centers": imgseg.shared_centers([pixels]),
        "Dendrogram": imgseg.dendrogram(pixels),
        "Image": imgseg.decode_qtd(imgseg.encode_qtd(pixels)),
        "Palette": imgseg.palette(pixels),
        "Segmentation": imgseg.quadtree(pixels),
        "Silhouette": imgseg.silhouette(pixels, pixels),
    }
    for name, result in results.items():
        assert type(result) is getattr(imgseg, name)
        assert set(ATTRIBUTES[name].split()) <= set(dir(result))


def test_flags():
    found = {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("-")}
        for name, command in commands.commands.items()
    }
    assert found == {name: set(f"{flags} {RUN}".split()) for name, flags in FLAGS.items()}


@pytest.mark.parametrize("line", KEYS)
def test_json_keys(cli, line, tmp_path):
    pixels = np.eye(8, dtype=np.uint8) * 200
    save("a.png", pixels)
    (tmp_path / "b.qtd").write_bytes(imgseg.encode_qtd(pixels))
    assert set(cli(f"{line} --json").rows[-1]) == set(KEYS[line].split())


# Added since the first release.
SIGNATURES |= {
    "measure": "labels, image=None",
    "objects": "image, polarity='auto', diameter='auto', *, drop_border=False",
    "overlay": "image, labels, *, fill=False, numbers=False",
    "segment": "image, method='merge', *, bands=None, mask=None, connected=False, min_area=1, "
    "**options",
    "shared_centers": "images, k=8, *, init='split', restarts=1, seed=0, **features",
    "thread_limit": "count",
    "write_image": "path, image",
}
SIGNATURES["agreement"] += ", *, where=None"
SIGNATURES["compare"] = SIGNATURES["compare"].replace(
    "**features",
    "exact=None, bands=None, mask=None, scores=None, rank_by=None, max_segments=None, "
    "min_psnr=None, csv=None, plot=None, report=None, read_as=None, names=None, class_key=None, "
    "frame=None, max_pixels=300000000, **options",
)
SIGNATURES["compress"] += ", keep_metadata=False"
SIGNATURES["palette"] += ", *, alpha=False"
SIGNATURES["read_image"] += ", stored=False"
SIGNATURES["write_labels"] += ", *, grey=False, image=None"
ATTRIBUTES["Centers"] = "values predict"
ATTRIBUTES["Segmentation"] += " predict"

SCOPE = "--bands --mask --connected --min-area --polarity --diameter --drop-border"
EXPORT = "--export --csv --grey --fill --numbers"
FLAGS["segment"] += f" {SCOPE} {EXPORT} --shared-centers"
FLAGS["compare"] += f" {SCOPE}"
FLAGS["compress"] += " --keep-metadata"
FLAGS["export"] = f"{OUTPUT} {EXPORT} --image --bands --frame"

SCORING = "labels, truth, ignore=None, *, where=None"
SIGNATURES |= {
    "boundary_scores": SCORING,
    "class_scores": f"{SCORING}, match=None",
    "object_scores": SCORING,
}
ATTRIBUTES |= {
    "BoundaryScores": "boundary_f boundary_precision boundary_recall",
    "ClassScores": "mean_iou mean_dice pixel_accuracy iou_by_class dice_by_class classes_matched",
    "ObjectScores": "object_precision object_recall object_f1 panoptic_quality true_objects",
}
FLAGS["score"] += " --scores --match --confusion"
FLAGS["segment"] += " --scores --confusion"
FLAGS["compare"] += " --scores"

SIGNATURES |= {
    "polygons": "labels, simplify=0, *, image=None",
    "write_polygons": "path, labels, simplify=0, *, image=None, image_name=None, classes=False, "
    "names=None",
}
ATTRIBUTES["Image"] += " mask metadata valid"

SIGNATURES["compress"] += ", dither_pattern='diffusion'"
SIGNATURES["read_labels"] += (
    ", read_as=None, names=None, class_key=None, image=None, image_name=None"
)
FLAGS["compress"] += " --dither-pattern"
FLAGS["palette"] += " --shared-palette"
for command in ("segment", "export", "score", "compare"):
    FLAGS[command] += " --read-as --names --class-key"
FLAGS["segment"] += " --simplify"
FLAGS["export"] += " --simplify --truth --ignore --match"
FLAGS["compare"] += " --rank-by --max-segments --min-psnr"
KEYS["compare a.png --truth a.png -t9"] += " winner command"

SIGNATURES |= {
    "cutout": "image, box=None, keep=(), drop=(), *, markers=None, linkage='learned'",
    "matte": "image, mask, box=None, keep=(), drop=(), *, markers=None, crop=False",
    "read_markers": "source, *, sides=False, max_pixels=300000000",
}
SIGNATURES["merge"] = SIGNATURES["merge"].replace("cut=None", "cut=None, markers=None")
FLAGS["segment"] += " --markers --crop"
FLAGS["export"] += " --crop"
FLAGS["compare"] += " --markers"
FLAGS["cutout"] = (
    f"{OUTPUT} --box --keep --drop --markers --linkage --crop --export --csv --fill --numbers "
    "--simplify --truth --ignore --scores --read-as --names --class-key --frame"
)
KEYS["cutout a.png --keep 3,3 --truth a.png"] = f"{FILE} outputs linkage area box iou"

SIGNATURES |= {"read_stack": "source, *, max_pixels=300000000", "register_qtd_opener": ""}
SIGNATURES["decode_qtd"] = SIGNATURES["decode_qtd"].replace("*,", "*, frame=None,")
ATTRIBUTES["Stack"] = "frames axes"
FLAGS["decompress"] += " --frame"
