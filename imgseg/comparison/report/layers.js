// The views of a result, and painting them. Each view is a layer: an object whose `colour(pixel, segment)`
// gives a screen colour. A layer may also have a `result` to look segments up in, and may be `outlined`
// in an `ink` of its own.

const [YELLOW, VIOLET, WHITE] = [rgba(255, 230, 0), rgba(110, 0, 200), rgba(255, 255, 255)];
const PALE_GREEN = 170; // A yellow outline would not show on a pixel whose green is above this value.
const TINT_OPACITY = 128; // The opacity of a segment's tint, in 256ths.
const OUTCOME_OPACITY = 190;
const UNSCORED = rgba(128, 128, 128);

/** Blends the colour `over` onto the colour `under`, with an opacity in 256ths. */
function blend(under, over, alpha) {
  const rest = 256 - alpha, mask = 0xff00ff; // The mask lets one product blend two channels.
  const low = Math.imul(under & mask, rest) + Math.imul(over & mask, alpha) >> 8 & mask;
  return low | Math.imul(under >> 8 & mask, rest) + Math.imul(over >> 8 & mask, alpha) & ~mask;
}

/** Converts a string with six hex digits for each colour to screen colours. */
function parseColours(text) {
  return Int32Array.from(text.match(/\w{6}/g), (colour) => rgba(...colour.match(/../g).map((digits) => parseInt(digits, 16))));
}

/**
 * Returns, for each view, a function that makes its layer from a result. `heat` is the colour map of
 * errors and `tints` are the colours of labels, each as a string of six hex digits for every colour.
 */
function layersOf(picture, heat, tints) {
  const { colours } = picture;
  [heat, tints] = [heat, tints].map(parseColours);
  const outlined = (result, tint) => {
    const { unscored = -1 } = result, background = result instanceof LabelMap ? 0 : -1;
    const colour = (pixel, segment) => {
      if (segment === unscored) return UNSCORED;
      if (!tint || segment === background) return colours[pixel];
      return blend(colours[pixel], tints[(segment + tints.length - 1) % tints.length], tint);
    };
    return { result, colour, outlined: true };
  };
  return {
    original: () => ({ colour: (pixel) => colours[pixel] }),
    mean: (result) => ({ result, colour: (pixel, segment) => result.colours[segment] }),
    outlines: (result) => outlined(result, 0),
    segments: (result) => outlined(result, TINT_OPACITY),
    // `outcomes` has an index into `inks` for each pixel. Index 0 leaves the pixel grey.
    disagreement(result, outcomes, inks) {
      const colour = (pixel) => {
        const level = 30 + (colours[pixel] >> 9 & 127), grey = rgba(level, level, level);
        return outcomes[pixel] ? blend(grey, inks[outcomes[pixel]], OUTCOME_OPACITY) : grey;
      };
      return { result, colour, outlined: true, ink: WHITE };
    },
    error(result) {
      const { means, largestError } = result, top = heat.length - 1, gain = top / (largestError || 1);
      return { result, colour: (pixel, segment) => heat[Math.min(picture.error(pixel, means, segment) * gain + 0.5 | 0, top)] };
    },
  };
}

/** Paints a layer as ImageData. `xs` and `ys` hold the picture's coordinate for each output column and row. */
function paint(picture, layer, xs, ys) {
  const width = xs.length, image = new ImageData(width, ys.length);
  const pixels = new Int32Array(image.data.buffer), segments = new Int32Array(pixels.length);
  ys.forEach((y, row) => {
    const at = row * width;
    if (y !== ys[row - 1]) return paintRow(picture, layer, xs, y, pixels.subarray(at), segments.subarray(at));
    // When zoomed in, an output row often repeats the row above it.
    for (const each of [pixels, segments]) each.copyWithin(at, at - width, at);
  });
  if (layer.outlined) {
    const opacity = lineOpacity(segments);
    ys.forEach((_, row) => outlineRow(pixels, segments, row * width, width, opacity, layer.ink));
  }
  return image;
}

/** Fills one output row of `pixels` and `segments`. A masked pixel is transparent and has segment -1. */
function paintRow({ width, valid }, { result, colour }, xs, y, pixels, segments) {
  for (let column = 0, last = -1, segment = -1, painted = 0; column < xs.length; column++) {
    const x = xs[column];
    if (x !== last) {
      segment = valid && !valid[y * width + x] ? -1 : result ? result.segmentAt(x, y) : 0;
      painted = segment < 0 ? 0 : colour(y * width + x, segment);
      last = x;
    }
    segments[column] = segment;
    pixels[column] = painted;
  }
}

/** Estimates how dense the outlines are, and returns an opacity that is lower for denser ones. */
function lineOpacity(segments) {
  const step = 31;
  let crossings = 0;
  for (let at = 1; at < segments.length; at += step) crossings += segments[at] === segments[at - 1] ? 0 : 1;
  return Math.round(Math.max(Math.min(8 * segments.length / step / crossings, 256), 90));
}

/** Draws the outlines in one output row. They are found on screen pixels, so they stay thin at any zoom. */
function outlineRow(pixels, segments, first, width, opacity, ink) {
  const up = first ? -width : 0, down = first + width < pixels.length ? width : 0, last = first + width - 1;
  for (let at = first; at <= last; at++) {
    const own = segments[at], left = segments[at > first ? at - 1 : at], right = segments[at < last ? at + 1 : at];
    if (own >= 0 && (own !== left || own !== right || own !== segments[at + up] || own !== segments[at + down])) {
      pixels[at] = blend(pixels[at], ink ?? ((pixels[at] >> 8 & 255) > PALE_GREEN ? VIOLET : YELLOW), opacity);
    }
  }
}
