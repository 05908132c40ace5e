"""Pages, banners, shadows and charts, drawn by code for the palette benchmark."""

import argparse
import html
import inspect
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

from scripts.data import pngs

_EACH = 8
_WORDS = inspect.getdoc(argparse).split()
_FONTS = ("Liberation Sans", "DejaVu Serif", "DejaVu Sans", "Liberation Serif")
_STYLES = ("default", "ggplot", "dark_background", "bmh")


def draw_web_assets(folder: Path, seed: int = 0) -> dict[str, list[Path]]:
    """The files of each kind."""
    random = np.random.default_rng(seed)
    kinds = {
        kind: [folder / f"{kind}-{number}.png" for number in range(_EACH)]
        for kind in ("pages", "banners", "shadows", "charts")
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        for kind, source, width, height in (
            ("pages", _page, 1024, 640),
            ("banners", _banner, 900, 300),
            ("shadows", _shadow, 400, 300),
        ):
            page.set_viewport_size({"width": width, "height": height})
            for number, path in enumerate(kinds[kind]):
                source_file = folder / "asset.html"
                source_file.write_text(source(number, random), "utf-8")
                page.goto(source_file.resolve().as_uri())
                page.screenshot(path=path, omit_background=True)
    for number, path in enumerate(kinds["charts"]):
        with style.context(_STYLES[number % len(_STYLES)]):
            _chart(number, random).savefig(path)
    return kinds


def _words(random: np.random.Generator, count: int) -> str:
    start = random.integers(len(_WORDS) - count)
    return html.escape(" ".join(_WORDS[start : start + count]))


def _hues(random: np.random.Generator, saturation: int, lightness: int) -> Iterator[str]:
    while True:
        yield f"hsl({random.integers(360)} {saturation}% {lightness}%)"


def _page(number: int, random: np.random.Generator) -> str:
    """Light or dark, with cards that hold text, code or photos."""
    paper, card, ink = ("#16181d", "#23272f", "#ddd") if number % 2 else ("#f6f7f9", "#fff", "#222")
    hue, cards = _hues(random, 70, 50), []
    for place in range(6):
        if place < number // 2:
            photo = pngs("kodak")[random.integers(24)].as_uri()
            body = f"<img src='{photo}' style='width:100%;height:110px;object-fit:cover'>"
        else:
            words = _words(random, 14).split()
            code = " ".join(f"<span style='color:{next(hue)}'>{word}</span>" for word in words)
            body = f"<code>{code}</code>" if place % 2 else _words(random, 24)
        cards.append(f"""<div style='background:{card};padding:14px;border-radius:8px;
            box-shadow:0 2px {2 * number}px #0004'><h3>{_words(random, 2)}</h3>{body}<p>
            <a style='background:{next(hue)};color:#fff;padding:6px 14px;border-radius:14px'>
            {_words(random, 1)}</a></div>""")
    top = f"linear-gradient(100deg,{next(hue)},{next(hue)})" if number % 3 == 0 else next(hue)
    return f"""<body style='margin:0;background:{paper};color:{ink};font:14px {_FONTS[number % 4]}'>
        <h1 style='margin:0;padding:18px;color:#fff;background:{top}'>{_words(random, 4)}</h1>
        <div style='display:grid;grid-template-columns:1fr 1fr 1fr;gap:20px;padding:20px'>
        {"".join(cards)}</div>"""


def _banner(number: int, random: np.random.Generator) -> str:
    """Large text on a gradient, a glow or a darkened photo."""
    hue = _hues(random, 75, 30 + 5 * number)
    backdrop = (
        f"linear-gradient({45 * (number + 2)}deg,{next(hue)},{next(hue)})",
        f"radial-gradient(circle at 70% 30%,{next(hue)},#101030)",
        f"linear-gradient(90deg,{next(hue)} 35%,#0000),url({pngs('kodak')[number].as_uri()}) right",
        f"linear-gradient({next(hue)},{next(hue)},{next(hue)})",
    )[number % 4]
    return f"""<body style='margin:0;height:100vh;background:{backdrop};color:#fff;
        font:20px {_FONTS[number % 4]}'><div style='padding:30px 50px'>
        <h1 style='text-shadow:0 2px {number}px #0008'>{_words(random, 4)}</h1>{_words(random, 9)}
        <p><b style='background:{next(hue)};padding:10px 24px;border-radius:9px'>
        {_words(random, 2)}</b></div>"""


def _shadow(number: int, random: np.random.Generator) -> str:
    """A card with a soft shadow or glow, on nothing."""
    hue = _hues(random, 70, 55)
    fill = (
        "#fff",
        f"linear-gradient({next(hue)},{next(hue)})",
        f"url({pngs('photos')[number].as_uri()}) center/cover",
        "#fffa",
    )[number % 4]
    shadow = next(hue) if number % 3 == 2 else f"rgb(0 0 0/{25 + 6 * number}%)"
    return f"""<body style='margin:60px;font:15px {_FONTS[number % 4]}'><div style='height:130px;
        padding:20px;border-radius:{4 + 8 * number}px;background:{fill};
        box-shadow:0 10px {24 + 3 * number}px {shadow}'><b style='color:{next(hue)}'>
        {_words(random, 3)}</b><p>{_words(random, 12)}</div>"""


def _chart(number: int, random: np.random.Generator) -> Figure:
    figure = Figure(figsize=(7, 4.5))
    axes = figure.subplots()
    walks = random.normal(size=(5, 120)).cumsum(axis=1)
    if number in (0, 1, 2):
        axes.plot(walks.T[:: 1 + 3 * number], "o-" if number == 2 else "-", label=list("abcde"))
        axes.legend()
    elif number == 3:
        for cloud in random.normal(size=(3, 2, 200)):
            axes.scatter(*cloud + random.normal(size=(2, 1)), alpha=0.5)
    elif number == 4:
        for walk in walks[:3]:
            axes.plot(walk)
            axes.fill_between(range(len(walk)), walk - 2, walk + 2, alpha=0.3)
    elif number == 5:
        axes.pie(random.random(6), labels=_WORDS[:6], autopct="%.0f%%")
    else:
        field = random.normal(size=(9, 14))
        figure.colorbar(axes.imshow(field, interpolation="bicubic" if number == 6 else "nearest"))
    axes.set_title(textwrap.shorten(" ".join(_WORDS[number:]), 40))
    return figure
