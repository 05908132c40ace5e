"""The outcome of each object, when a result is compared with a ground truth."""

import numpy as np

from imgseg.comparison.disagreement import classify_objects
from imgseg.metrics.contingency import checked_pairs


def digits(text):
    return np.array([[int(digit) for digit in text.replace(" ", "")]])


def test_each_object_gets_its_outcome():
    truth = digits("1111 222 3344 555555 00 99")
    found = digits("7770 000 1111 223344 66 88")
    outcomes, counts = classify_objects(checked_pairs(found, truth, 9, None)[0])
    assert outcomes.tolist() == digits("0000 111 2222 333333 44 00").tolist()
    assert counts == [1, 1, 2, 1, 1]


def test_an_object_that_matches_is_not_merged_though_its_neighbour_is():
    pair = checked_pairs(digits("111111 11"), digits("111111 22"), None, None)[0]
    assert classify_objects(pair).counts == [1, 0, 1, 0, 0]
