"""Spoils a fluorescent micrograph in the ways that a count must withstand.

This shares no code with the clutter that the network is trained on. The mottle is made in the
frequency domain, the speck is a Gaussian spot, and the caption is set in another typeface.
"""

import numpy as np
from matplotlib import font_manager
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from imgseg.runtime.arrays import Array


def with_speck(random: Generator, pixels: Array, truth: Array) -> Array:
    """Add a spot on the background, 5 pixels wide and 30 times as bright as the nuclei."""
    row, column = random.choice(np.argwhere(truth == 0))
    y, x = np.indices(truth.shape)
    spot = 0.5 ** ((np.hypot(y - row, x - column) / 2.5) ** 2)
    return pixels + 30 * _contrast(pixels, truth) * spot


def with_mottle(random: Generator, pixels: Array, truth: Array) -> Array:
    """Add 1/f noise with wavelengths of 6 to 100 pixels, and 15% of the nuclei's contrast."""
    down, across = (np.fft.fftfreq(side) for side in truth.shape)
    frequency = np.hypot(down[:, np.newaxis], across)
    amplitude = ((frequency > 1 / 100) & (frequency < 1 / 6)) / np.maximum(frequency, 1e-9)
    field = np.fft.ifft2(amplitude * np.exp(2j * np.pi * random.random(truth.shape))).real
    return pixels + 0.15 * _contrast(pixels, truth) * field / field.std()


def with_scale_bar(random: Generator, pixels: Array, truth: Array) -> Array:
    """Burn a white bar, a fifth of the width long, and its caption into a bottom corner."""
    height, width = truth.shape
    picture = Image.fromarray(pixels)
    draw, size = ImageDraw.Draw(picture), max(12, height // 20)
    x, y = width * random.choice([0.15, 0.85]), height - size
    draw.rectangle((x - width / 10, y, x + width / 10, y + size / 3), 255)
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size)
    draw.text((x, y - 2), "50 µm", 255, font, "md")
    return np.asarray(picture)


def with_noise(random: Generator, pixels: Array, truth: Array) -> Array:
    """Add Gaussian noise whose deviation is 5% of the nuclei's contrast."""
    return pixels + random.normal(0, 0.05 * _contrast(pixels, truth), pixels.shape)


def _contrast(pixels: Array, truth: Array) -> float:
    return float(np.median(pixels[truth > 0]) - np.median(pixels[truth == 0]))
