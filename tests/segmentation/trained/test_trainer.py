from itertools import count

import numpy as np
import pytest
from scipy import ndimage

import imgseg
from imgseg import InputError
from imgseg.runtime.notices import collect_notices
from imgseg.segmentation.trained.examples import choose_held_out, gather_examples
from imgseg.segmentation.trained.trainer import Trainer
from tests.helpers import halves

PICTURE, CLASSES = halves(40, 200), halves(1, 2)


def notices_of(*arguments, steps=2, **keywords):
    with collect_notices() as notices:
        imgseg.train(*arguments, steps=steps, **keywords)
    return "\n".join(notices)


def scale_of(picture, labels, kind):
    return Trainer(gather_examples([picture], [labels], kind)).model().scale


def test_scribbles_teach_classes_that_differ_only_in_texture(model, alloy):
    unseen, truth = alloy("pictures")[2], alloy("classes")[2]
    assert imgseg.class_scores(model.predict(unseen), truth).mean_iou > 0.75
    assert set(model.training["held_out"]["iou_by_class"]) == {"1", "2", "3"}
    assert (model.training["pictures"], model.names[2]) == (2, "lamellae")


def test_objects_are_learned_from_part_of_a_picture(images, random):
    """The unlabelled half is full of objects, which must not be learned as background."""
    picture = imgseg.read_image(images / "cells.png")
    truth = imgseg.read_labels(images / "cells_mask.png")
    right = np.indices(truth.shape)[1] >= 128
    model = imgseg.train(picture, np.ma.masked_array(truth * ~right, right), "objects", steps=60)
    found = model.predict(picture)
    assert imgseg.object_scores(found, truth, where=right).object_f1 > 0.8
    assert np.array_equal(np.unique(found.labels), np.arange(found.n_segments + 1))
    assert model.training["held_out"]["true_objects"] > 0
    pixels = np.asarray(picture)
    empty = random.choice(pixels[ndimage.distance_transform_edt(truth == 0) > 6], (90, 90))
    assert model.predict(empty).n_segments == 0
    assert imgseg.object_scores(model.predict(pixels // 5), truth).object_f1 > 0.8


def test_a_seed_gives_one_model_on_any_number_of_threads(alloy):
    def trained(threads, seed):
        with imgseg.thread_limit(threads):
            pictures, scribbles = alloy("pictures")[:2], alloy("scribbles")
            return imgseg.train(pictures, scribbles, steps=14, seed=seed)

    one = trained(1, 5)
    assert one.encode() == trained(3, 5).encode()
    assert not np.array_equal(one.layers[3].weights, trained(3, 6).layers[3].weights)


@pytest.mark.parametrize(
    ("bands", "dtype", "unit"), [(2, np.int16, -90), (5, np.float32, 1e-12), (40, np.float64, 1e90)]
)
def test_any_bands_and_sample_type(random, bands, dtype, unit):
    pixels = random.normal(100, 3, (48, 48, bands))
    pixels[:, 24:, -1] += 60  # Only the last band tells the classes apart.
    pixels, truth = (pixels * unit).astype(dtype), halves(7, 300, int, side=48)
    found = imgseg.train(pixels, truth, steps=40).predict(pixels[:, ::-1])
    assert (found.labels == truth[:, ::-1]).mean() > 0.95


def test_nodata_is_neither_learned_nor_labelled():
    pixels, labels = PICTURE.astype(np.float32), CLASSES.copy()
    pixels[:6], pixels[6], labels[:7] = -9999, np.nan, 3
    picture = imgseg.Image(pixels, nodata=-9999)
    found = imgseg.train(picture, labels, steps=20).predict(picture)
    assert not found.labels[:7].any()
    assert not found.confidence[:7].any()
    assert (found.labels[7:] == CLASSES[7:]).mean() > 0.95


def test_the_background_can_be_a_class():
    model = imgseg.train(PICTURE, halves(0, 255), with_background=True, steps=20)
    assert model.classes == (0, 255)
    assert model.predict(PICTURE).labels[9, [3, 28]].tolist() == [0, 255]


def test_levels_are_measured_in_each_picture_only_if_the_exposure_varies():
    def per_picture(second, labels):
        data = gather_examples([PICTURE, second], [CLASSES, labels], "classes")
        return Trainer(data).model().normalisation.per_picture

    assert per_picture(PICTURE // 4, CLASSES)
    assert per_picture(PICTURE * np.uint16(257), CLASSES)
    assert not per_picture(halves(40, 42), halves(1, 1))


def test_the_scale_follows_the_size_of_what_is_labelled(alloy, images):
    cells = np.asarray(imgseg.read_image(images / "cells.png"))
    objects = cells, imgseg.read_labels(images / "cells_mask.png")
    classes = alloy("pictures")[0], alloy("scribbles")[0]
    for kind, pair in (("objects", objects), ("classes", classes)):
        enlarged = [each.repeat(8, axis=0).repeat(8, axis=1) for each in pair]
        assert 2 <= scale_of(*pair, kind) / scale_of(*enlarged, kind) <= 12


def test_held_out_labels_are_not_trained_on():
    """Held-out labels are swapped once they are chosen, which must not change what is learned."""

    def learned(swapped):
        data = gather_examples([PICTURE], [CLASSES], "classes")
        blocks = choose_held_out(data, 1, np.random.default_rng([0, 0]))
        assert blocks
        trainer = Trainer(data)
        for _, window in blocks if swapped else ():
            trainer._canvases[0].maps[0][window] ^= 3
        steps = trainer.run(5, hold_out=True)
        return [next(steps) for _ in range(5)]

    plain, swapped = learned(False), learned(True)
    assert plain[:3] == swapped[:3]
    assert plain[3:] != swapped[3:]


def test_labels_that_contradict_the_picture_get_a_poor_score(random):
    noise = random.integers(256, size=(64, 64))
    assert "score is poor for class" in notices_of(noise, random.integers(1, 4, (64, 64)), steps=10)


def test_a_class_with_too_few_labels_is_named():
    labels = CLASSES.copy()
    labels[3, 3:6] = 3
    said = notices_of(PICTURE, labels, names={3: "crack"})
    assert "too few pixels are labelled for class 3 (crack);" in said


def test_objects_that_are_taken_for_classes_get_a_notice(images):
    cells = np.asarray(imgseg.read_image(images / "cells.png"))[:128]
    said = notices_of(cells, imgseg.read_labels(images / "cells_mask.png")[:128])
    assert 'train for "objects"' in said
    assert len(said.splitlines()) <= 4


@pytest.mark.parametrize(
    ("pictures", "labels", "kind", "words"),
    [
        (PICTURE, 0 * CLASSES, "classes", "mark nothing"),
        ([PICTURE], [None], "classes", "mark nothing"),
        (PICTURE, halves(0, 4), "classes", "only class 4"),
        (PICTURE, halves(-1, 4, int), "classes", "class -1"),
        (PICTURE, np.arange(1024).reshape(32, 32), "classes", "1,023 values"),
        (PICTURE, 0 * CLASSES, "objects", "no object"),
        (PICTURE, halves(1, 1), "objects", "one object covers"),
        (0 * PICTURE, CLASSES, "classes", "one flat colour"),
        (PICTURE, CLASSES[:9], "classes", "32×9"),
        ([PICTURE, PICTURE], [CLASSES], "classes", "2 pictures and 1 label"),
        ([PICTURE, np.dstack([PICTURE] * 3)], [CLASSES] * 2, "classes", "1 band and others 3"),
    ],
)
def test_labels_that_cannot_teach_are_refused(pictures, labels, kind, words):
    with pytest.raises(InputError, match=words):
        imgseg.train(pictures, labels, kind)


@pytest.mark.parametrize("kind", ["classes", "objects"])
@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (3, 200)])
def test_tiny_pictures(kind, shape):
    labels = np.arange(np.prod(shape)).reshape(shape) // max(1, shape[1] // 2) % 2 + 1
    assert imgseg.train(labels * 50, labels, kind, steps=2).predict(labels).labels.shape == shape


def test_an_interruption_keeps_what_was_learned():
    steps = count(1)

    def interrupt():
        if next(steps) == 20:
            raise KeyboardInterrupt

    model = imgseg.train(PICTURE, CLASSES, progress=interrupt)
    assert model.training["steps"] == 20
    assert (model.predict(PICTURE).labels == CLASSES).mean() > 0.95


def test_training_goes_on_from_a_model_with_another_class(model, alloy):
    picture, scribbles = alloy("pictures")[0], alloy("scribbles")[0].copy()
    same = Trainer(gather_examples([picture], [scribbles], "classes"), start=model)
    assert (same.model().predict(picture).labels == model.predict(picture).labels).mean() > 0.999
    scribbles[scribbles == 1] = 9
    trainer = Trainer(gather_examples([picture], [scribbles], "classes"), start=model)
    list(trainer.run(40))
    truth = np.take([0, 9, 2, 3], alloy("classes")[0])
    assert (trainer.model().predict(picture).labels == truth).mean() > 0.85
    assert trainer.model().training["steps"] == model.training["steps"] + 40
