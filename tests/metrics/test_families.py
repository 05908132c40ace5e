"""Class, object and boundary scores against scikit-learn, pycocotools and brute force."""

import csv
import itertools
import json
import math
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco
from scipy import ndimage
from skimage.morphology import disk
from sklearn import metrics

import imgseg
from imgseg.batch.tables import Means
from imgseg.core.label_map import LabelMap
from imgseg.metrics.boundaries import boundary_scores
from imgseg.metrics.classes import class_scores
from imgseg.metrics.families import FAMILIES
from imgseg.metrics.objects import object_scores
from imgseg.segmentation.pipeline import Scoring
from tests.helpers import halves, save

labellings = arrays(np.int64, (5, 6), elements=st.sampled_from([0, 1, 2, 7, -3, 2**40]))


def blobs(seed, count, shape=(90, 130)):
    noise = np.random.default_rng(seed).random((count, *shape))
    return ndimage.gaussian_filter(noise, (0, 5, 5)).argmax(axis=0)


@given(labellings, labellings)
def test_classes_equal_scikit_learn(labels, truth):
    scores, flat = class_scores(labels, truth), (truth.ravel(), labels.ravel())
    assert list(scores.iou_by_class) == np.union1d(labels, truth).tolist()
    ious, dices = (f(*flat, average=None) for f in (metrics.jaccard_score, metrics.f1_score))
    assert list(scores.iou_by_class.values()) == pytest.approx(ious)
    assert list(scores.dice_by_class.values()) == pytest.approx(dices)
    assert scores[:3] == pytest.approx((ious.mean(), dices.mean(), metrics.accuracy_score(*flat)))
    if len(ious) > 1:
        assert np.array_equal(scores.confusion, metrics.confusion_matrix(*flat))


def test_an_ignored_value_is_no_class_but_is_a_miss():
    scores = class_scores([1, 255, 1, 2], [1, 1, 255, 2], ignore=255)
    assert scores.iou_by_class == {1: 0.5, 2: 1}
    assert scores.confusion.tolist() == [[1, 0, 1], [0, 1, 0]]


@given(*[arrays(np.uint8, 14, elements=st.integers(0, 3))] * 2)
def test_matching_is_the_best_one_to_one(labels, truth):
    best = max(
        (np.array(order)[labels] == truth).mean() for order in itertools.permutations(range(4))
    )
    assert class_scores(labels, truth, match=True).pixel_accuracy == pytest.approx(best)


def test_only_a_clustering_is_matched():
    result, truth = imgseg.kmeans(halves(0, 200), k=2), halves(2, 1)
    truth = truth if result.labels[0, 0] == 1 else 3 - truth
    assert class_scores(result, truth)[::5] == (1, True)
    assert class_scores(result.labels, truth)[::5] == (0, False)
    assert class_scores(result, truth, match=False).mean_iou == 0


def test_objects_on_a_background_are_the_one_class_of_a_mask():
    labels = np.array([[1, 1, 0, 2, 0, 3]], np.int32)
    result = imgseg.Segmentation(imgseg.Image(labels), labels, 3, background=True)
    assert class_scores(result, [[255, 255, 0, 255, 0, 0]]).iou_by_class == {0: 2 / 3, 255: 0.75}
    assert class_scores(result, [[8, 8, 0, 5, 0, 0]]).iou_by_class == {0: 2 / 3, 5: 1, 8: 1}
    assert class_scores(result, np.zeros((1, 6))).iou_by_class == {0: 1 / 3}


def test_shared_clusters_are_matched_once_for_a_folder():
    images, means = [halves(0, 200), halves(200, 0)], Means()
    centers = imgseg.shared_centers(images, k=2)
    for image in images:
        result = centers.predict(image)
        result.model = centers
        row = Scoring(families=["classes"]).scores(result, LabelMap(halves(1, 2)))
        assert row["pixel_accuracy"] == 1
        means.add(pickle.loads(pickle.dumps(row)))
    assert means.row()["pixel_accuracy"] == 0.5


@pytest.mark.parametrize("seed", range(4))
def test_objects_equal_pycocotools(seed):
    truth = blobs(seed, 12) * (blobs(seed + 9, 4) > 0)
    labels = np.roll(truth, seed + 1, axis=1) * 3 % 31
    masks = (
        [coco.encode(np.asfortranarray(each == n, np.uint8)) for n in np.unique(each)[1:]]
        for each in (labels, truth)
    )
    ious = coco.iou(*masks, [0] * (len(np.unique(truth)) - 1))
    (found, true), hits = ious.shape, ious[ious > 0.5]
    mean = (found + true) / 2
    expected = len(hits) / found, len(hits) / true, len(hits) / mean, hits.sum() / mean, true
    assert object_scores(labels, truth) == pytest.approx(expected)


def test_objects_at_the_limits():
    assert object_scores([1, 0], [1, 1]).object_f1 == 0  # One half is not enough.
    assert object_scores([0, 0], [0, 0]) == (1, 1, 1, 1, 0)
    assert object_scores([0, 0], [0, 4]) == (0, 0, 0, 0, 1)
    assert object_scores([1, 2], [1, 9], ignore=9) == (1, 1, 1, 1, 1)


def test_many_objects_take_little_memory():
    labels = np.arange(200_000) // 2 + 1
    object_scores([1], [1])
    tracemalloc.start()
    scores = object_scores(labels, labels[::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores == (1, 1, 1, 1, 100_000)
    assert peak < 100 * labels.size


def by_dilation(labels, truth):
    def edges(each):
        padded = np.pad(each, (0, 1), mode="edge")
        return (each != padded[:-1, 1:]) | (each != padded[1:, :-1]) | (each != padded[1:, 1:])

    ours, theirs, near = (
        edges(labels),
        edges(truth),
        disk(math.ceil(0.008 * math.hypot(*truth.shape))),
    )
    precision = ndimage.binary_dilation(theirs, near)[ours].mean()
    recall = ndimage.binary_dilation(ours, near)[theirs].mean()
    return 2 * precision * recall / (precision + recall), precision, recall


@pytest.mark.parametrize(("count", "shape"), [(2, (90, 130)), (5, (40, 500)), (3, (3, 700))])
def test_boundaries_equal_a_dilation(count, shape):
    labels, truth = blobs(1, count, shape), blobs(2, count, shape)
    assert boundary_scores(labels, truth) == pytest.approx(by_dilation(labels, truth))


def test_boundaries_of_flat_maps_and_under_an_ignored_rim():
    sides, flat = halves(0, 1, side=200), np.zeros((200, 200), int)
    assert boundary_scores(flat, flat) == (1, 1, 1)
    assert boundary_scores(flat, sides) == (0, 1, 0)
    rimmed = sides.copy()
    rimmed[:, 97:102] = 255
    assert boundary_scores(sides, rimmed, 255).boundary_f == 1
    assert boundary_scores(flat + 1, rimmed, 255).boundary_f == 0


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_gives_its_keys_and_ranks_as_it_says(name):
    truth = blobs(0, 4)
    perfect, poor = (
        Scoring(families=[name]).scores(LabelMap(labels), LabelMap(truth))
        for labels in (truth, blobs(1, 4))
    )
    for score in FAMILIES[name].scores:
        gain = np.sign(perfect[score.key] - poor[score.key])
        assert gain == {True: 1, False: -1, None: 0}[score.higher_is_better]


def test_a_folder_pools_its_confusion_matrix(cli):
    maps = [
        [blobs(seed + side, 3 + seed, (20 + 30 * seed, 40)) for seed in (0, 1)] for side in (0, 5)
    ]
    for folder, pair in zip(("found", "true"), maps, strict=True):
        for name, labels in zip("ab", pair, strict=True):
            save(f"{folder}/{name}.png", labels.astype(np.uint8))
    found, true = (np.concatenate(pair).ravel() for pair in maps)
    line = "score found --truth true --scores objects,boundaries"
    first, second, summary = cli(f"{line} --confusion all.csv --json").rows
    assert summary["mean_iou"] == pytest.approx(metrics.jaccard_score(true, found, average="macro"))
    assert list(summary["iou_by_class"]) == ["0", "1", "2", "3"]
    assert summary["boundary_f"] == pytest.approx((first["boundary_f"] + second["boundary_f"]) / 2)
    headings, *rows = csv.reader(Path("all.csv").read_text().splitlines())
    assert headings == ["truth", "0", "1", "2", "3"]
    assert np.array_equal(np.array(rows, int)[:, 1:], metrics.confusion_matrix(true, found))
    printed = cli(f"{line} --confusion all.svg").out
    assert all(word in printed for word in ("mIoU", "PQ", "boundary F", "\nclass "))
    assert "True class" in Path("all.svg").read_text()


def test_swapped_classes_fail_unless_they_are_matched(cli):
    save("a.labels.png", halves(1, 2))
    save("truth.png", halves(2, 1))
    line = "score a.labels.png --truth truth.png --scores classes --json"
    plain, matched = cli(line), cli(f"{line} --match")
    assert (plain.row["ari"], plain.row["mean_iou"], matched.row["mean_iou"]) == (1, 0, 1)
    assert "--match" in plain.err
    assert "one to one" in matched.err
    assert cli("score a.labels.png --image truth.png --scores classes").refused(2, "--truth")
    assert cli(f"{line} --confusion truth.png").refused(2, "would be replaced")


@pytest.mark.parametrize(
    ("result", "truth", "said"),
    [
        ([1, 0, 2, 0, 3, 0, 4], [1, 0, 2, 0, 3, 0, 3], ""),
        ([1, 0, 2, 0, 3, 0, 4], [1, 0, 1, 0, 1, 0, 1], "the truth has one value in 4 connected"),
        ([1, 0, 2, 0, 3, 0, 4], [1, 0, 2, 0, 1, 0, 2], "the truth has 2 values in 4 connected"),
        ([1, 2, 1, 2, 1, 0, 0], [1, 0, 2, 0, 3, 0, 4], "the result has 2 values in 5 connected"),
    ],
)
def test_classes_that_are_scored_as_objects_get_a_notice(cli, result, truth, said):
    np.save("a.npy", [result])
    np.save("b.npy", [truth])
    notices = cli("score a.npy --truth b.npy --scores objects").err
    assert said in notices
    assert len(notices.splitlines()) == bool(said)
    assert "connected components" not in cli("score a.npy --truth b.npy --scores classes").err


def test_empty_images_do_not_raise_the_pooled_scores(cli):
    for name in "abcd":
        save(f"found/{name}.png", halves(0, 0))
        save(f"true/{name}.png", halves(0, name == "a"))
    line = "score found --truth true --scores objects"
    summary = cli(f"{line} --json").rows[-1]
    assert (summary["object_f1"], summary["panoptic_quality"]) == (0.75, 0.75)
    assert (summary["pooled_object_f1"], summary["pooled_panoptic_quality"]) == (0, 0)
    [pooled] = [each for each in cli(line).out.splitlines() if "pooled" in each]
    assert pooled.split()[:3] == ["all", "0.000", "0.000"]


def test_pooled_scores_are_those_of_the_images_side_by_side():
    truths = [blobs(seed, 3 + 4 * seed) for seed in range(3)]
    found = [np.roll(truth, 2 + 3 * at, axis=1) for at, truth in enumerate(truths)]
    means = Means()
    for labels, truth in zip(found, truths, strict=True):
        row = Scoring(families=["objects"]).scores(LabelMap(labels), LabelMap(truth))
        means.add(pickle.loads(pickle.dumps(row)))
    joined = (
        np.hstack([each + 100 * at * (each > 0) for at, each in enumerate(maps)])
        for maps in (found, truths)
    )
    whole, summary = object_scores(*joined), means.row()
    assert summary["pooled_object_f1"] == pytest.approx(whole.object_f1)
    assert summary["pooled_panoptic_quality"] == pytest.approx(whole.panoptic_quality)
    assert summary["object_f1"] != pytest.approx(whole.object_f1)


@pytest.mark.parametrize(
    ("second", "under_it", "precision"),
    [
        ([2, 2, 2, 0], [9, 9, 0, 0], 1),  # Mostly ignored, so it is not counted.
        ([2, 2, 2, 2], [9, 9, 0, 0], 0.5),  # One half is not enough.
        ([2, 2, 2, 2], [9, 9, 9, 5], 1),  # It matches, so it counts however much is ignored.
    ],
)
def test_an_object_that_is_mostly_ignored_is_not_false(second, under_it, precision):
    labels, truth = [1, 1, *second], np.array([1, 1, *under_it])
    scores = object_scores(labels, truth, ignore=9)
    assert (scores.object_precision, scores.object_recall) == (precision, 1)
    assert object_scores(labels, np.ma.masked_equal(truth, 9)) == scores
    assert object_scores(labels, truth, where=truth != 9) == scores


@pytest.mark.parametrize(("found", "said"), [("dog", True), ("cat", False)])
def test_object_scores_say_that_they_disregard_classes(cli, found, said):
    for name, label in (("found", found), ("true", "cat")):
        box = {"label": label, "shape_type": "rectangle", "points": [[1, 1], [5, 5]]}
        content = {"shapes": [box], "imageWidth": 8, "imageHeight": 8}
        Path(f"{name}.json").write_text(json.dumps(content))
    ran = cli("score found.json --truth true.json --scores objects --json")
    assert (ran.row["object_f1"], "disregard classes" in ran.err) == (1, said)


@pytest.mark.parametrize(
    ("flags", "by_objects"),
    [
        ("--scores objects,boundaries", True),
        ("--scores boundaries", False),
        ("--scores objects,classes,boundaries", False),
        ("--scores objects,boundaries --read-as classes", False),
    ],
)
def test_regions_and_boundaries_tell_annotated_objects_apart(cli, flags, by_objects):
    objects = np.zeros((20, 30), np.uint8)
    objects[4:16, 2:14], objects[4:16, 14:26] = 1, 2
    save("found.png", objects if by_objects else objects.clip(0, 1))
    cats = [
        {"label": "cat", "shape_type": "rectangle", "points": [[x, 4], [x + 12, 16]]}
        for x in (2, 14)
    ]
    Path("true.json").write_text(json.dumps({"shapes": cats, "imageWidth": 30, "imageHeight": 20}))
    row = cli(f"score found.png --truth true.json {flags} --json").row
    assert (row["ari"], row["boundary_f"]) == (1, 1)


@pytest.mark.parametrize("flags", ["-m kmeans -k 2", "--markers truth.png --window 0,0,12,6"])
def test_a_patch_is_scored_as_its_class(cli, flags):
    stripes = np.tile(np.array([1, 1, 2, 2], np.uint8), (8, 4))
    save("a.png", stripes * 100)
    save("truth.png", stripes)
    line = f"segment a.png {flags} --connected --truth truth.png --scores classes"
    row = cli(f"{line} --export disagreement -o wrong.png --no-silhouette --json").row
    assert not np.ptp(imgseg.read_image("wrong.png").pixels[..., :3], axis=2).any()  # All is grey.
    assert (row["segments"] > 2, row["mean_iou"]) == (True, 1)
    assert row["classes_matched"] == ("kmeans" in flags)
    patches = imgseg.segment("a.png", "kmeans", k=2, connected=True, window=(0, 0, 12, 6))
    assert class_scores(patches, stripes).mean_iou == 1


def test_other_numbers_for_the_same_classes_get_a_notice(cli):
    truth = halves(0, 255)
    save("truth.png", truth)
    save("ones.png", truth // 255)
    save("shifted.png", np.roll(truth, 1, axis=1))
    line = "--truth truth.png --scores classes --json"
    ones = cli(f"score ones.png {line}")
    assert (ones.row["mean_iou"], "--match" in ones.err) == (pytest.approx(1 / 3), True)
    assert "--match" not in cli(f"score ones.png {line} --match").err
    assert not cli(f"score shifted.png {line}").err
    # Missing rare classes also gives a high ARI and a low mean IoU, but matching would not help.
    truth[0, :4] = 1, 2, 3, 4
    save("rare.png", truth)
    assert not cli("score truth.png --truth rare.png --scores classes").err
