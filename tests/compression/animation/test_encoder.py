import base64
import io
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.ImageSequence
import pytest

import imgseg
from imgseg.compression.entropy.lzw import ExactSymbols, encode_lzw
from imgseg.compression.palette.gif import encode_gif
from imgseg.core.metadata import Metadata
from imgseg.core.stack import MAX_FRAMES
from imgseg.features.histogram import distinct_colours
from imgseg.io.colour import profile_of
from imgseg.io.png.chunks import join_chunks, split_chunks
from imgseg.metrics.ssimulacra2 import ssimulacra2, xyb_pyramid
from imgseg.runtime.notices import collect_notices
from scripts.browser import PROGRAM, chromium
from tests.helpers import files_under

FORMATS = ["gif", "png", "webp"]
DECODE = """async ([text, type]) => {
  const data = Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
  const decoder = new ImageDecoder({data, type});
  await decoder.tracks.ready;
  await decoder.completed;
  const {frameCount, repetitionCount} = decoder.tracks.selectedTrack, frames = [];
  for (let frameIndex = 0; frameIndex < frameCount; frameIndex++) {
    const {image} = await decoder.decode({frameIndex});
    const [width, height] = [image.displayWidth, image.displayHeight];
    const canvas = new OffscreenCanvas(width, height).getContext("2d");
    canvas.drawImage(image, 0, 0);
    const pixels = canvas.getImageData(0, 0, width, height).data;
    frames.push([btoa(String.fromCharCode(...pixels)), height, image.duration]);
  }
  return [frames, String(repetitionCount)];
}"""


class Shown(NamedTuple):
    frames: np.ndarray  # N×H×W×4, in sRGB.
    durations: list
    repetitions: str


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """A function from a file's bytes to what Chromium plays."""
    if not PROGRAM:
        pytest.skip("no chromium on PATH")
    blank = tmp_path_factory.mktemp("page") / "blank.html"
    blank.touch()

    def play(data):
        kind = {b"G": "image/gif", b"R": "image/webp"}.get(data[:1], "image/png")
        frames, repetitions = page.evaluate(DECODE, [base64.b64encode(data).decode(), kind])
        pixels = [
            np.frombuffer(base64.b64decode(text), np.uint8).reshape(height, -1, 4)
            for text, height, _ in frames
        ]
        return Shown(np.array(pixels), [duration for *_, duration in frames], repetitions)

    with chromium() as browser:
        page = browser.new_page(offline=True)
        page.goto(blank.as_uri())
        yield play


def animation(frames, file_format="png", duration=40, loop=0, **options):
    pictures, file = [PIL.Image.fromarray(frame) for frame in frames], io.BytesIO()
    options |= {"duration": duration, "lossless": True} | ({} if loop is None else {"loop": loop})
    pictures[0].save(file, file_format, save_all=True, append_images=pictures[1:], **options)
    return file.getvalue()


def played(data):
    """Each frame and its milliseconds, by Pillow."""
    frames, delays = [], []
    for picture in PIL.ImageSequence.Iterator(PIL.Image.open(io.BytesIO(data))):
        pixels = np.asarray(picture.convert("RGBA"))
        frames.append(pixels * (pixels[..., 3:] > 0))
        delays.append(picture.info.get("duration", 0))
    return np.array(frames), delays


def shown_at(data, delays):
    """What a file shows in the middle of each of these consecutive spans."""
    frames, own = played(data)
    middles = np.cumsum(delays) - np.divide(delays, 2)
    return frames[np.searchsorted(list(accumulate(own)), middles, "right")]


def sprites(random, count=6, clear=False, colours=9):
    """Blocks that move over a pattern, or over nothing."""
    table = np.column_stack([random.integers(0, 256, (colours, 3)), [255] * colours]).astype("u1")
    ground = table[random.integers(0, colours, (24, 30))] * (not clear)
    frames = np.repeat(ground[np.newaxis], count, axis=0).astype(np.uint8)
    for frame in frames:
        for _ in range(2):
            y, x = random.integers(0, 20, 2)
            frame[y : y + 4, x : x + 7] = table[random.integers(0, colours, (4, 7))]
    return frames


@pytest.fixture
def pan(astronaut):
    """A moving photo, above a still one."""
    frames = np.array([astronaut[60:124, 150 + 3 * at : 230 + 3 * at] for at in range(6)])
    frames[:, 40:] = frames[0, 40:]
    return frames


@pytest.mark.parametrize("symbols", [1, 2, 5, 256])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (40, 50), (300, 400)])
def test_lzw_against_pillow(random, symbols, shape):
    indices = random.integers(0, symbols, shape, np.uint8)
    indices[len(indices) // 2 :] //= 16  # A change of character, which calls for a clear code.
    palette = np.arange(symbols, dtype=np.uint8).repeat(3).reshape(-1, 3)
    file = PIL.Image.open(io.BytesIO(encode_gif(indices, palette, [])))
    assert np.array_equal(file.convert("L"), indices)


def test_chosen_indices_are_allowed_and_code_to_the_same_bytes(random):
    first = random.integers(0, 7, 60_000, np.uint8)
    second = np.where(random.random(60_000) < 0.6, 7, first)
    indices, data = encode_lzw(ExactSymbols(first, second))
    assert ((indices == first) | (indices == second)).all()
    assert encode_lzw(ExactSymbols(indices, indices), symbols=8).data == data
    assert len(data) < min(
        len(encode_lzw(ExactSymbols(each, each)).data) for each in (first, second)
    )


@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize("target", FORMATS)
@pytest.mark.parametrize("source", FORMATS)
def test_every_format_to_every_other_exactly(random, source, target, clear):
    frames, delays = sprites(random, clear=clear), [20, 500, 30, 70, 40, 1000]
    data = animation(frames, source, delays, disposal=2 if source == "gif" else 0)
    result, own = played(imgseg.compress(data, format=target))
    assert own == delays
    assert np.array_equal(result, frames)


@pytest.mark.parametrize("colours", [2, 16, 255, 256, 700])
def test_a_gif_is_exact_at_no_loss_however_its_colours_are_spread(random, colours):
    table = random.choice(1 << 24, (colours, 1), replace=False).astype("<u4").view("u1")[:, :3]
    frames = [
        np.roll(table, 100 * at, 0)[:256][random.integers(0, min(colours, 256), (60, 64))]
        for at in range(3)
    ]
    frames.append(np.where(random.random((60, 64, 1)) < 0.9, frames[2], frames[2][::-1]))
    result, _ = played(imgseg.compress(animation(frames), loss=0, format="gif"))
    assert np.array_equal(result[..., :3], frames)


@pytest.mark.parametrize("file_format", FORMATS)
def test_frames_that_differ_by_noise_merge(random, pan, file_format):
    noisy = pan[[0, 0, 0, 5, 5]].clip(2, 253) + random.integers(-2, 3, (5, 64, 80, 3))
    data = animation(noisy.astype(np.uint8), duration=[30, 40, 50, 60, 70])
    assert played(imgseg.compress(data, format=file_format))[1] == [120, 130]
    assert len(played(imgseg.compress(data, loss=0, format=file_format))[1]) == 5


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_slow_fade_leaves_no_ghost(file_format):
    frames = np.full((41, 24, 24, 3), 60, np.uint8)
    for at, frame in enumerate(frames):
        frame[8:16, 4:20] = frame[2, 2:20:3] = 100 - at
    result = imgseg.compress(animation(frames), format=file_format)
    assert np.abs(shown_at(result, [40] * 41)[..., :3] - frames.astype(int)).max() <= 4
    assert len(played(result)[1]) < 41


@pytest.mark.parametrize("options", [{}, {"loss": 0}, {"k": 16}, {"dither_pattern": "ordered"}])
@pytest.mark.parametrize("file_format", FORMATS)
def test_still_areas_do_not_shimmer(pan, file_format, options):
    frames, _ = played(imgseg.compress(animation(pan), format=file_format, **options))
    assert (frames[:, 40:] == frames[0, 40:]).all()
    assert np.abs(frames[..., :3] - pan.astype(int)).mean() < 12
    assert len(np.unique(frames.reshape(-1, 4), axis=0)) <= options.get("k", 256 * 6)


@pytest.mark.parametrize("file_format", FORMATS)
def test_limits_are_met_and_reported_truly(cli, pan, file_format):
    Path("a.png").write_bytes(animation(pan))
    line = f"compress a.png -o b.{file_format} --json"
    plain = cli(line).row
    small = cli(f"{line} --max-bytes {plain['bytes_out'] // 2}").row
    assert 0.3 * plain["bytes_out"] < small["bytes_out"] <= plain["bytes_out"] // 2
    row = cli(f"{line} --min-psnr 30").row
    error = shown_at(Path(f"b.{file_format}").read_bytes(), [40] * 6)[..., :3] - pan.astype(float)
    assert row["psnr"] == pytest.approx(10 * np.log10(255**2 / (error**2).mean()))
    assert (30 <= row["psnr"] < 32, row["frames"]) == (True, 6)
    assert cli(f"{line} --max-bytes 50").refused(1, "smallest reachable", "--max-bytes")


@pytest.mark.parametrize("file_format", FORMATS)
def test_quality_is_that_of_the_worst_frame(cli, pan, file_format):
    pan = pan[::2]
    Path("a.png").write_bytes(animation(pan))
    row = cli(f"compress a.png -o b.{file_format} --quality 70 --json").row
    shown = shown_at(Path(f"b.{file_format}").read_bytes(), [40] * 3)[..., :3]
    scores = [
        ssimulacra2(*(xyb_pyramid(*distinct_colours(each.copy())[::2]) for each in pair))
        for pair in zip(pan, shown, strict=True)
    ]
    assert row["quality"] == pytest.approx(min(scores), abs=0.01)
    assert 70 <= row["quality"] < 72


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_fixed_palette_and_soft_alpha(random, file_format):
    frames = sprites(random, clear=True)
    frames[:, :3] = (200, 0, 0, 60)
    inks = [(0, 0, 0), (255, 255, 255), (255, 0, 0)]
    with collect_notices() as notices:
        result, _ = played(imgseg.compress(animation(frames), palette=inks, format=file_format))
        soft, _ = played(imgseg.compress(animation(frames), format=file_format))
    assert {tuple(each) for each in result[result[..., 3] > 0][:, :3].tolist()} <= set(inks)
    assert np.array_equal(result[:, 3:, :, 3], frames[:, 3:, :, 3])
    assert (soft[:, :3, :, 3] == (0 if file_format == "gif" else 60)).all()
    assert any("soft edges" in text for text in notices) == (file_format == "gif")


def test_sixty_frames_a_second_keep_their_pace_as_a_gif(random):
    with collect_notices() as notices:
        data = imgseg.compress(animation(sprites(random, 60), duration=16), format="gif")
    delays = played(data)[1]
    assert (min(delays), sum(delays)) == (20, pytest.approx(960, abs=10))
    assert "some are left out" in notices[0]


def test_outputs_keep_their_format_and_stills_stay_png(cli, random, pan):
    Path("in").mkdir()
    for file_format in FORMATS:
        Path(f"in/{file_format}.{file_format}").write_bytes(animation(pan, file_format))
    PIL.Image.fromarray(pan[0]).save("in/still.gif")
    assert cli("compress in --include *.* ").status == 0
    made = [name for name in files_under("in") if ".min." in name]
    assert made == ["gif.min.gif", "png.min.png", "still.min.png", "webp.min.webp"]
    data = Path("in/gif.gif").read_bytes()
    wanted = Path("in/gif.min.gif").read_bytes()
    assert len(wanted) < len(data)
    assert imgseg.compress(data) == cli("compress - -o -", stdin=data).stdout == wanted
    assert imgseg.compress(PIL.Image.open("in/gif.gif")) == wanted
    assert imgseg.compress(data, format="png")[1:4] == b"PNG"
    assert cli("compress in/gif.gif --frame 2 -d one --json").row["outputs"] == ["one/gif.png"]
    assert len(played(Path("one/gif.png").read_bytes())[1]) == 1


def test_in_place_twice_loses_no_more_and_keeps_notes(cli, pan):
    notes = {
        "gif": {"comment": "(c) me"},
        "webp": {"xmp": b"(c) me"},
        "png": {"exif": b"II*\0\x08" + bytes(9) + b"(c) me"},
    }
    for name, options in notes.items():
        Path(f"a.{name}").write_bytes(animation(pan, name, **options))
    PIL.Image.fromarray(pan[0]).save("still.gif")
    contents = []
    for _ in range(3):
        contents.append([Path(name).read_bytes() for name in files_under(".")])
        assert cli("compress . --include *.* --in-place").status == 0
    before, once, twice = contents
    assert (once, once[3]) == (twice, before[3])
    for old, new in zip(before[:3], once[:3], strict=True):
        assert (len(new) < len(old), b"(c) me" in new, len(played(new)[1])) == (True, True, 6)
        assert b"(c) me" not in imgseg.compress(old)


def test_the_result_is_never_larger(random):
    small = imgseg.compress(animation(sprites(random), "gif"))
    with collect_notices() as notices:
        assert imgseg.compress(small) == small
    assert "original is kept" in notices[0]


def test_palette_sees_every_frame_and_no_frame_is_dropped_silently(cli):
    frames = np.zeros((4, 8, 8, 3), np.uint8)
    frames[1:, :, :, 0], frames[2, :, :, 1] = 255, 255
    Path("a.gif").write_bytes(animation(frames, "gif"))
    row = cli("palette a.gif -k 3 --json").row
    assert (row["colors"][0], row["shares"]) == ("#ff0000", [0.5, 0.25, 0.25])
    with PIL.Image.open("a.gif") as picture, collect_notices() as notices:
        assert imgseg.palette(picture, 3).shares.tolist() == row["shares"]
        assert not notices
        imgseg.kmeans(picture, 1)
    assert "only frame 0" in notices[0]


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_short_or_huge_file_is_one_line(cli, pan, file_format):
    data = animation(pan, file_format)
    Path("short").write_bytes(data[: len(data) * 3 // 4])
    assert cli("compress short -o b.gif").refused(1, "truncated")
    Path("long").write_bytes(animation(np.tile(pan[:2, :4, :4], (15, 1, 1, 1)), file_format))
    assert cli("compress long -o b.gif --max-pixels 20").refused(1, "30 frames", "--max-pixels")
    assert files_under(".") == ["long", "short"]


def test_a_still_gif_is_smaller_than_one_that_was_priced_for_png(astronaut):
    pixels = astronaut[:256, 100:356]
    ours, other = imgseg.compress(pixels, format="gif"), io.BytesIO()
    PIL.Image.open(io.BytesIO(imgseg.compress(pixels))).save(other, "gif", interlace=False)
    errors = [
        np.std(played(each)[0][0, ..., :3] - pixels.astype(int))
        for each in (ours, other.getvalue())
    ]
    assert len(ours) < 0.95 * len(other.getvalue())
    assert errors[0] < 1.35 * errors[1]


def test_chromium_shows_each_result_as_it_shows_the_source(random, shown):
    frames, delays = sprites(random, 8, clear=True), [0, 0, 10, 10, 20, 30, 500, 40]
    frames[1], frames[3] = frames[0], frames[2]
    frames[1, 0, 0] = frames[3, 0, 0] = frames.max(axis=(0, 1, 2))
    sources = [
        animation(frames, "gif", delays, loop, disposal=disposal)
        for loop, disposal in ((None, 1), (0, 2), (3, 3), (1, [0, 2, 3, 1, 3, 2, 1, 2]))
    ]
    sources += [
        animation(frames, "png", delays, 2 * disposal, disposal=disposal, blend=blend)
        for disposal in range(3)
        for blend in range(2)
    ]
    sources.append(animation(frames, "png", delays[1:], default_image=True))
    sources.append(animation(frames, "webp", delays, 2))
    for number, source in enumerate(sources):
        wanted = shown(source)
        assert len(wanted.frames) > 6
        for file_format in FORMATS:
            result = shown(imgseg.compress(source, format=file_format))
            assert np.array_equal(result.frames, wanted.frames), (number, file_format)
            assert result[1:] == wanted[1:], (number, file_format)


def with_gif_disposal(data, disposal):
    """Pillow writes no method above 3, so it is set in each frame after the first."""
    first, second, *others = data.split(b"!\xf9\x04")
    others = [bytes([rest[0] & ~0x1C | disposal << 2]) + rest[1:] for rest in others]
    return b"!\xf9\x04".join([first, second, *others])


def with_apng_count(data, count):
    chunks = split_chunks(data)
    return join_chunks(
        (name, count.to_bytes(4) + body[4:] if name == b"acTL" else body) for name, body in chunks
    )


def with_webp_clearing(data):
    """Every frame is cleared after it is shown, though the file does not declare any alpha."""
    first, *frames = data.split(b"ANMF")
    first = first[:20] + bytes([first[20] & ~0x10]) + first[21:]
    return b"ANMF".join([first, *(f[:19] + bytes([f[19] | 1]) + f[20:] for f in frames)])


def oriented(frames, file_format, orientation):
    exif = PIL.Image.Exif()
    exif[274], exif[315] = orientation, "(c) me"
    return animation(frames, file_format, exif=exif.tobytes())


def wide_gamut(frames, file_format):
    display_p3 = Metadata(png_colour=((b"cICP", bytes([12, 13, 0, 1])),))
    return animation(frames, file_format, icc_profile=profile_of(display_p3, 3))


ODD_FILES = {
    **{
        f"gif disposal {n}": lambda frames, n=n: with_gif_disposal(animation(frames, "gif"), n)
        for n in range(2, 8)
    },
    "apng default image": lambda frames: animation(frames, default_image=True),
    "apng default image and one frame": lambda frames: animation(frames[:2], default_image=True),
    "apng opaque, cleared": lambda frames: cleared_apng(frames),
    "apng grey, cleared": lambda frames: cleared_apng(frames[..., 0]),
    "apng undeclared frames": lambda frames: with_apng_count(animation(frames), 2),
    "apng turned": lambda frames: oriented(frames, "png", 7),
    "webp opaque, cleared": lambda frames: with_webp_clearing(animation(frames, "webp")),
    "webp with a profile": lambda frames: wide_gamut(frames, "webp"),
}


def cleared_apng(frames):
    """The first frame is cleared, and the others cover only part of the screen."""
    first, *chunks = split_chunks(animation(frames))
    return join_chunks(
        [first]
        + [(name, body[:24] + b"\1\0" if name == b"fcTL" else body) for name, body in chunks]
    )


@pytest.mark.parametrize("name", ODD_FILES)
def test_each_frame_is_read_and_compressed_as_chromium_shows_it(random, shown, name):
    data = ODD_FILES[name](sprites(random, 4)[..., :3])
    wanted = shown(data).frames
    assert ("cleared" in name) <= (not wanted[..., 3].all())
    for number, frame in enumerate(wanted):
        image = imgseg.read_image(data, frame=number)
        assert image.metadata.icc_profile is None
        assert np.array_equal(PIL.Image.fromarray(image.pixels).convert("RGBA"), frame)
    with pytest.raises(imgseg.InputError, match="has no frame"):
        imgseg.read_image(data, frame=len(wanted))
    for file_format in FORMATS:
        result = imgseg.compress(data, loss=0, format=file_format)
        assert np.array_equal(shown(result).frames, wanted), file_format


@pytest.mark.parametrize("file_format", FORMATS)
def test_chromium_shows_a_wide_gamut_in_the_same_colours(random, shown, file_format):
    frames = sprites(random, 3)
    wanted = shown(data := wide_gamut(frames, "png")).frames.astype(int)
    result = imgseg.compress(data, loss=0, format=file_format)
    assert np.abs(wanted - frames).max() > 20
    assert np.abs(wanted - shown(result).frames).max() <= 3


def test_a_webp_keeps_its_profile_only_as_a_webp(pan):
    data = wide_gamut(pan, "webp")
    with collect_notices() as notices:
        results = [data, imgseg.compress(data), imgseg.compress(data, format="png")]
    before, webp, png = (PIL.Image.open(io.BytesIO(d)).info.get("icc_profile") for d in results)
    assert (results[1] != data, webp, png) == (True, before, None)
    assert "profile of an animated WebP is ignored" in notices[0]


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("source", ["png", "webp"])
def test_an_animation_is_turned_upright_once(pan, source, orientation):
    data = oriented(pan[:2, :20, :30] // 64 * 64, source, orientation)
    pictures = PIL.ImageSequence.Iterator(PIL.Image.open(io.BytesIO(data)))
    wanted = np.array([PIL.ImageOps.exif_transpose(each).convert("RGB") for each in pictures])
    assert np.array_equal(imgseg.read_image(data, frame=1).pixels[..., :3], wanted[1])
    for given in (data, PIL.Image.open(io.BytesIO(data))):
        assert np.array_equal(played(imgseg.compress(given, format="gif"))[0][..., :3], wanted)
    colours = np.unique(wanted.reshape(-1, 3), axis=0)  # With a palette, no original is kept.
    kept = imgseg.compress(data, palette=colours, loss=0, keep_metadata=True)
    assert np.array_equal(played(kept)[0][..., :3], wanted)
    assert dict(PIL.Image.open(io.BytesIO(kept)).getexif()) == {274: 1, 315: "(c) me"}


@pytest.mark.parametrize("delay", [11, 14, 16])
@pytest.mark.parametrize("count", range(2, 9))
def test_a_fast_clip_keeps_its_first_and_last_frames_as_a_gif(random, count, delay):
    frames = sprites(random, count)
    with collect_notices() as notices:
        data = imgseg.compress(animation(frames, duration=delay, loop=1), format="gif")
    result, delays = played(data)
    assert np.array_equal(result[[0, -1]], frames[[0, -1]])
    assert sum(delays) == pytest.approx(max(count * delay, 40), abs=10)
    assert bool(notices) == (len(result) < count)


@pytest.mark.parametrize("limit", ["--max-bytes 1MB", "--loss 0"])
@pytest.mark.parametrize("file_format", FORMATS)
def test_a_run_without_loss_does_not_stop_a_later_run(cli, pan, file_format, limit):
    path = Path(f"a.{file_format}")
    frames = played(animation(pan, "gif"))[0] if file_format == "gif" else pan
    path.write_bytes(animation(frames, file_format, optimize=False))
    runs = [cli(f"compress {path} --in-place {options}") for options in (limit, limit, "")]
    assert [run.status for run in runs] == [0, 0, 0]
    assert ["already compressed" in run.err for run in runs] == [False, True, False]


@pytest.mark.parametrize("file_format", ["png", "webp"])
def test_malformed_exif_does_not_stop_an_animation(random, file_format):
    data = animation(frames := sprites(random), file_format, exif=b"not EXIF at all")
    assert np.array_equal(played(imgseg.compress(data, format="gif"))[0], frames)


@pytest.mark.parametrize("limit", ["--max-bytes 4KB", "--min-psnr 36", "--quality 70"])
@pytest.mark.parametrize("file_format", FORMATS)
def test_a_limit_in_place_takes_its_loss_once(cli, pan, file_format, limit):
    path = Path(f"a.{file_format}")
    path.write_bytes(original := animation(pan[:2], file_format))
    cli(f"compress {path} --in-place {limit}")
    once = path.read_bytes()
    path = path.rename(f"b.{file_format}")  # The record of finished files does not know this name.
    assert "already compressed" in cli(f"compress {path} --in-place {limit}").err
    assert path.read_bytes() == once != original


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_clip_that_merged_into_one_frame_is_left_in_place(cli, random, pan, file_format):
    frames = pan[[0, 0]] // 64 * 64 + random.integers(0, 2, (2, 64, 80, 1), np.uint8)
    path = Path(f"a.{file_format}")
    path.write_bytes(animation(frames, file_format))
    cli(f"compress {path} --in-place")
    once = path.read_bytes()
    assert len(played(once)[1]) == 1
    assert cli(f"compress {path} --in-place").status == 0
    assert path.read_bytes() == once


def with_gif_insert(frames, inserted):
    before, control, after = animation(frames, "gif").rpartition(b"!\xf9\x04")
    return before + inserted + control + after


PARTLY_READ = {
    "cut short": lambda frames: animation(frames, "gif").rpartition(b"!\xf9\x04")[0],
    "after its end marker": lambda frames: with_gif_insert(frames, b";"),
    "stray bytes": lambda frames: with_gif_insert(frames, b"\0"),
    "default image": lambda frames: animation(frames, default_image=True),
    "separate default": lambda frames: animation(frames[:2], default_image=True),
    "does not declare": lambda frames: with_apng_count(animation(frames), 1),
    "orientation": lambda frames: oriented(frames, "webp", 6),
}


@pytest.mark.parametrize("reason", PARTLY_READ)
def test_a_file_that_would_lose_something_is_left_in_place(cli, pan, reason):
    Path("a").write_bytes(data := PARTLY_READ[reason](pan))
    for options in ("--in-place", "-o b.gif"):
        run = cli(f"compress a {options}")
        assert (run.status, reason in run.err) == (0, True)
    assert Path("a").read_bytes() == data


@pytest.mark.parametrize("frame", [None, 0])
@pytest.mark.parametrize("file_format", FORMATS)
def test_too_many_frames_are_refused_before_the_rest_is_read(file_format, frame):
    """Each file is cut off just past the limit, which a reader that went on would report."""
    data, count = animation(np.uint8([[[0]], [[255]]]), file_format), MAX_FRAMES + 1
    if file_format == "png":
        data = with_apng_count(data, count)
    else:
        start = data.rindex(b"!\xf9\x04" if file_format == "gif" else b"ANMF")
        data = data[:start] + data[start:].removesuffix(b";") * count
    read = imgseg.compress if frame is None else partial(imgseg.read_image, frame=frame)
    with pytest.raises(imgseg.InputError, match="over the limit of 100,000"):
        read(data[:-16])
