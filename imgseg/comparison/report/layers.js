// The ways to show a result. A layer has `colour(pixel, segment)`, and may have a result to outline.

const [YELLOW, VIOLET] = [rgba(255, 230, 0), rgba(110, 0, 200)];
const PALE = 170; // Where green is above this, a yellow line would not show.
const TINT = 128; // In 256ths.
const UNSCORED = rgba(128, 128, 128);

/** `under`, with `share` 256ths of `ink` over it. */
function mixed(under, ink, share) {
  const rest = 256 - share, odd = 0xff00ff; // Two channels at a time.
  const low = Math.imul(under & odd, rest) + Math.imul(ink & odd, share) >> 8 & odd;
  return low | Math.imul(under >> 8 & odd, rest) + Math.imul(ink >> 8 & odd, share) & ~odd;
}

/** `heat` and `tints` are colours in hexadecimal, one after the other. */
function layersOf(picture, heat, tints) {
  const { colours } = picture;
  [heat, tints] = [heat, tints].map((text) => Int32Array.from(text.match(/.{6}/g), (colour) => {
    return rgba(...colour.match(/../g).map((digits) => parseInt(digits, 16)));
  }));
  const outlined = (result, tint) => {
    const { unscored = -1 } = result, clear = result instanceof Labels ? 0 : -1;
    const colour = (pixel, segment) => {
      if (segment === unscored) return UNSCORED;
      if (!tint || segment === clear) return colours[pixel];
      return mixed(colours[pixel], tints[(segment + tints.length - 1) % tints.length], tint);
    };
    return { result, colour, outlined: true };
  };
  return {
    original: () => ({ colour: (pixel) => colours[pixel] }),
    mean: (result) => ({ result, colour: (pixel, segment) => result.colours[segment] }),
    outlines: (result) => outlined(result, 0),
    segments: (result) => outlined(result, TINT),
    error(result) {
      const { means, largest } = result, top = heat.length - 1, gain = top / (largest || 1);
      return { result, colour: (pixel, segment) => heat[Math.min(picture.error(pixel, means, segment) * gain + 0.5 | 0, top)] };
    },
  };
}

/** A layer as ImageData. `xs` and `ys` give the picture's pixel for each column and row. */
function paint(picture, layer, xs, ys) {
  const width = xs.length, image = new ImageData(width, ys.length);
  const pixels = new Int32Array(image.data.buffer), segments = new Int32Array(pixels.length);
  ys.forEach((y, row) => {
    const at = row * width;
    if (y !== ys[row - 1]) return paintRow(picture, layer, xs, y, pixels.subarray(at), segments.subarray(at));
    for (const each of [pixels, segments]) each.copyWithin(at, at - width, at);
  });
  if (layer.outlined) {
    const opacity = lineOpacity(segments);
    ys.forEach((_, row) => outlineRow(pixels, segments, row * width, width, opacity));
  }
  return image;
}

/** A pixel that is left out is clear, and its segment is -1. */
function paintRow({ width, valid }, { result, colour }, xs, y, pixels, segments) {
  for (let column = 0, last = -1, segment = -1, ink = 0; column < xs.length; column++) {
    const x = xs[column];
    if (x !== last) {
      segment = valid && !valid[y * width + x] ? -1 : result ? result.segmentAt(x, y) : 0;
      ink = segment < 0 ? 0 : colour(y * width + x, segment);
      last = x;
    }
    segments[column] = segment;
    pixels[column] = ink;
  }
}

/** The more lines there are, the fainter they get. */
function lineOpacity(segments) {
  const step = 31;
  let crossings = 0;
  for (let at = 1; at < segments.length; at += step) crossings += segments[at] === segments[at - 1] ? 0 : 1;
  return Math.round(Math.max(Math.min(8 * segments.length / step / crossings, 256), 90));
}

/** The lines are drawn on the screen's pixels, so they are as fine at any zoom. */
function outlineRow(pixels, segments, first, width, opacity) {
  const up = first ? -width : 0, down = first + width < pixels.length ? width : 0, last = first + width - 1;
  for (let at = first; at <= last; at++) {
    const own = segments[at], left = segments[at > first ? at - 1 : at], right = segments[at < last ? at + 1 : at];
    if (own >= 0 && (own !== left || own !== right || own !== segments[at + up] || own !== segments[at + down])) {
      pixels[at] = mixed(pixels[at], (pixels[at] >> 8 & 255) > PALE ? VIOLET : YELLOW, opacity);
    }
  }
}
