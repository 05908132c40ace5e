"""How class names get their numbers."""

import pytest

from imgseg import read_labels
from tests.annotations.helpers import box, labelme, read, write_json


def test_a_folder_shares_its_numbers(tmp_path):
    for name, label in zip("abcde", ("pear", "apple", "2", "0", "Äpfel"), strict=True):
        write_json(tmp_path / f"{name}.json", labelme(box(label, 0, 0, 1, 1)))
    (tmp_path / "broken.json").write_text("{")
    assert [read_labels(tmp_path / f"{name}.json").max() for name in "abcde"] == [4, 3, 2, 1, 5]


@pytest.mark.parametrize(
    "text",
    [
        "dog\ncafé au lait\n",
        "\ufeff__ignore__\r\n_background_\r\ndog \r\ncafe\u0301 au lait\r\n\r\n",
        "2: café au lait\n7: dog",
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndog:1,2,3::\ncafé au lait:9,9,9::",
    ],
)
def test_names_files(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    assert read(labelme(box("café au lait", 0, 0, 1, 1)), names=tmp_path / "names.txt").max() == 2
