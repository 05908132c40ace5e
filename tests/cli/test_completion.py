import pytest


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        *((f"{name} ima", ["file,ima"]) for name in ("segment", "score", "export", "decompress")),
        *((f"segment a {flag} o", ["file,o"]) for flag in ("-o", "-d", "--truth", "--markers")),
        ("segment --linkage wa", ["plain,ward"]),
        ("segment --export labels,coc", ["plain,labels,coco"]),
        ("compare -m qtd,k", ["plain,qtd,kmeans"]),
        ("score --scores o", ["plain,objects"]),
        ("compress --include *.png --in-p", ["plain,--in-place"]),
    ],
)
def test_the_shell_completes_paths_and_choices(cli, monkeypatch, typed, offered):
    monkeypatch.setenv("_IMGSEG_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"imgseg {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert cli("").out.split() == offered
