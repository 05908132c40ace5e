// Decodes the image's samples and the label maps that are embedded in the page, without any loss.

const TYPED_ARRAYS = {
  uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, float32: Float32Array, float64: Float64Array,
};

/** Decodes an array from `_pack_samples` or `_pack_labels` in image.py into a flat typed array. */
async function unpack({ type, deflated, strides, palette, channels }) {
  const text = atob(deflated), packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  for (const stride of strides) {
    for (let i = stride; i < bytes.length; i++) bytes[i] += bytes[i - stride];
  }
  const values = new TYPED_ARRAYS[type](bytes.buffer);
  if (!palette) return values;
  const colours = await unpack(palette), samples = new colours.constructor(values.length * channels);
  for (let i = 0; i < values.length; i++) {
    for (let c = 0; c < channels; c++) samples[i * channels + c] = colours[values[i] * channels + c];
  }
  return samples;
}

/** Packs a colour into one 32-bit integer, in the byte order of a canvas's pixels. */
const rgba = (red, green, blue, opacity = 255) => red | green << 8 | blue << 16 | opacity << 24;

/** An image from `_pack_picture` in image.py. `colours` holds the screen colour of each pixel. */
class Picture {
  static async load(fields) {
    return new Picture(fields, await unpack(fields.samples), fields.valid && await unpack(fields.valid));
  }

  constructor({ width, height, channels, bands, isInteger, peak, step, levels }, samples, valid) {
    Object.assign(this, { width, height, channels, bands, isInteger, peak, step, levels, samples, valid });
    this.colours = this.coloursOf(samples);
  }

  /** Whether a pixel takes part in the segmentation, and is not masked or transparent. */
  isValid(x, y) {
    return !this.valid || this.valid[y * this.width + x] === 1;
  }

  /** Converts `values`, which have the image's channels and sample type, to screen colours. */
  coloursOf(values) {
    const { channels, bands } = this, { black, white, opaque } = this.levels, gain = 255 / (white - black);
    const green = Math.min(bands - 1, 1), blue = bands < 3 ? 0 : 2;
    const bytes = new Uint8ClampedArray(values.length / channels * 4);
    for (let from = 0, to = 0; from < values.length; from += channels, to += 4) {
      bytes[to] = (values[from] - black) * gain;
      bytes[to + 1] = (values[from + green] - black) * gain;
      bytes[to + 2] = (values[from + blue] - black) * gain;
      bytes[to + 3] = channels > bands ? values[from + bands] * 255 / opaque : 255;
    }
    return new Int32Array(bytes.buffer);
  }

  /** The largest difference in any channel between a pixel and entry `index` of `values`. */
  error(pixel, values, index) {
    const { channels, samples } = this;
    let largest = 0;
    for (let c = 0; c < channels; c++) {
      const difference = Math.abs(samples[pixel * channels + c] - values[index * channels + c]);
      if (difference > largest) largest = difference;
    }
    return largest;
  }
}

/**
 * A stored result or ground truth. As in `QuadtreeLeaves`, `segmentAt` gives an index into `means` and
 * `colours`, and `labelAt` gives the label that imgseg would write to a file.
 */
class LabelMap {
  static async load(picture, { labels, means, ...fields }) {
    [labels, means] = [await unpack(labels), means && await unpack(means)];
    const colours = means && picture.coloursOf(means);
    return Object.assign(new LabelMap(), fields, { labels, means, colours, width: picture.width });
  }

  segmentAt(x, y) {
    return this.labels[y * this.width + x];
  }

  labelAt(x, y) {
    const number = this.segmentAt(x, y);
    return this.names ? this.names[number] : number;
  }
}
