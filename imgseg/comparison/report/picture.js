// The image's samples and the results that come with the page, exactly as imgseg has them.

const ARRAYS = {
  uint8: Uint8Array, int8: Int8Array, uint16: Uint16Array, int16: Int16Array,
  uint32: Uint32Array, int32: Int32Array, float32: Float32Array, float64: Float64Array,
};

/** Undoes `pack` of packing.py. */
async function unpack({ type, deflated, strides, table, channels }) {
  const text = atob(deflated), packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  for (const stride of strides) {
    for (let i = stride; i < bytes.length; i++) bytes[i] += bytes[i - stride];
  }
  const values = new ARRAYS[type](bytes.buffer);
  if (!table) return values;
  const colours = await unpack(table), samples = new colours.constructor(values.length * channels);
  for (let i = 0; i < values.length; i++) {
    for (let c = 0; c < channels; c++) samples[i * channels + c] = colours[values[i] * channels + c];
  }
  return samples;
}

/** A colour as it lies in a canvas's memory. */
const rgba = (red, green, blue, opacity = 255) => red | green << 8 | blue << 16 | opacity << 24;

class Picture {
  static async load(fields) {
    return new Picture(fields, await unpack(fields.samples), fields.valid && await unpack(fields.valid));
  }

  constructor({ width, height, channels, bands, whole, peak, step, ...levels }, samples, valid) {
    Object.assign(this, { width, height, channels, bands, whole, peak, step, levels, samples, valid });
    this.colours = this.coloursOf(samples);
  }

  has(x, y) {
    return !this.valid || this.valid[y * this.width + x] === 1;
  }

  /** How each entry of `values`, which are laid out as the samples are, looks on the screen. */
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
      const gap = Math.abs(samples[pixel * channels + c] - values[index * channels + c]);
      if (gap > largest) largest = gap;
    }
    return largest;
  }
}

/** A label map. Like `Blocks`, it gives each pixel's segment as an entry of `means` and `colours`. */
class Labels {
  static async load(picture, { labels, means, ...fields }) {
    [labels, means] = [await unpack(labels), means && await unpack(means)];
    const colours = means && picture.coloursOf(means);
    return Object.assign(new Labels(), fields, { labels, means, colours, width: picture.width });
  }

  segmentAt(x, y) {
    return this.labels[y * this.width + x];
  }

  labelAt(x, y) {
    const number = this.segmentAt(x, y);
    return this.names ? this.names[number] : number;
  }
}
