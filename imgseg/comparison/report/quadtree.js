// The quad-tree decomposition of segmentation/quadtree.py, repeated here so that the page can show any
// threshold without storing its labels. The tests check that both give the same leaves and errors.

/**
 * The value range, mean and errors of every block. Level n has the blocks of side 2^n, so level 0 is the
 * pixels. The means of all levels share one array, in which a level starts at its index `first`.
 */
class Pyramid {
  constructor(picture) {
    const { width, height, channels, samples } = picture, pixels = width * height;
    this.picture = picture;
    this.levels = [{ width, height, first: 0 }];
    let entries = pixels;
    do {
      const below = this.levels.at(-1), width = below.width + 1 >> 1, height = below.height + 1 >> 1;
      const numbers = (length) => new Float64Array(length);
      this.levels.push({
        width, height, first: entries,
        // These have an entry for each block. A range of -1 marks a block whose pixels are all masked.
        ranges: numbers(width * height), squares: numbers(width * height), largest: numbers(width * height),
        // These are running totals for the block that is being summed.
        area: 0, scatter: 0, sums: numbers(channels), lows: numbers(channels), highs: numbers(channels),
      });
      entries += width * height;
    } while (this.levels.at(-1).ranges.length > 1);
    this.means = new samples.constructor(entries * channels);
    this.means.set(samples);
    this.sum(this.levels.length - 1, 0, 0);
    this.colours = picture.coloursOf(this.means);
  }

  /** The lowest threshold at which the whole picture is a single block. */
  get range() {
    return Math.max(this.levels.at(-1).ranges[0], 0);
  }

  /**
   * Computes the statistics of a block and of all blocks within it. `scatter` is the sum of squared
   * deviations from the exact mean, combined from the four quarters by the formula of Chan et al.
   */
  sum(depth, x, y) {
    const level = this.levels[depth], below = this.levels[depth - 1];
    const { channels, bands, samples } = this.picture, { sums, lows, highs } = level;
    let area = 0, scatter = 0;
    for (let c = 0; c < channels; c++) sums[c] = 0, lows[c] = Infinity, highs[c] = -Infinity;
    for (let quarter = 0; quarter < 4; quarter++) {
      const u = 2 * x + (quarter & 1), v = 2 * y + (quarter >> 1), isPixel = depth === 1;
      if (u >= below.width || v >= below.height) continue;
      if (!isPixel) this.sum(depth - 1, u, v);
      const added = isPixel ? +this.picture.isValid(u, v) : below.area;
      if (!added) continue;
      for (let c = 0, at = (v * below.width + u) * channels; c < channels; c++) {
        const sum = isPixel ? samples[at + c] : below.sums[c];
        if (area && c < bands) scatter += (sum * area - sums[c] * added) ** 2 / (area * added * (area + added));
        sums[c] += sum;
        lows[c] = Math.min(lows[c], isPixel ? sum : below.lows[c]);
        highs[c] = Math.max(highs[c], isPixel ? sum : below.highs[c]);
      }
      area += added;
      scatter += isPixel ? 0 : below.scatter;
    }
    level.area = area;
    level.scatter = scatter;
    this.store(level, y * level.width + x);
  }

  /** Stores a block's mean, range and errors, from the running totals of its level. */
  store(level, block) {
    const { channels, bands } = this.picture, { area, sums, lows, highs } = level;
    let range = -1, squares = level.scatter, largest = 0;
    for (let c = 0, at = (level.first + block) * channels; area && c < channels; c++) {
      const exact = sums[c] / area;
      this.means[at + c] = this.picture.isInteger ? roundToEven(exact) : exact;
      const mean = this.means[at + c];
      range = Math.max(range, highs[c] - lows[c]);
      largest = Math.max(largest, highs[c] - mean, mean - lows[c]);
      if (c < bands && highs[c] > lows[c]) squares += area * (exact - mean) ** 2;
    }
    level.ranges[block] = range;
    level.squares[block] = range > 0 ? squares : 0;
    level.largest[block] = range > 0 ? largest : 0;
  }
}

/** Rounds halves to the even neighbour, as NumPy does. */
function roundToEven(value) {
  const rounded = Math.round(value);
  return rounded - value === 0.5 && rounded % 2 ? rounded - 1 : rounded;
}

/** The leaves of the quad-tree at one threshold, with their count, PSNR and largest error. */
class QuadtreeLeaves {
  constructor(pyramid, limit, minBlock, maxBlock) {
    const { picture, levels, means, colours } = pyramid, cells = levels[1];
    // For each 2×2 cell of pixels, this holds the level of the leaf or leaves that cover it.
    const depths = new Uint8Array(cells.width * cells.height);
    const totals = { segments: 0, squares: 0, largest: 0 }, maxSide = maxBlock ?? 1 << levels.length;
    const split = (depth, x, y) => {
      const level = levels[depth], block = y * level.width + x, side = 1 << depth;
      if (side > maxSide || (side > minBlock && level.ranges[block] > limit)) {
        const { width, height } = levels[depth - 1];
        for (let v = 2 * y; v < 2 * y + 2 && v < height; v++) {
          for (let u = 2 * x; u < 2 * x + 2 && u < width; u++) {
            if (depth > 1) split(depth - 1, u, v);
            else if (picture.isValid(u, v)) totals.segments++;
          }
        }
        return;
      }
      if (level.ranges[block] >= 0) totals.segments++;
      totals.squares += level.squares[block];
      totals.largest = Math.max(totals.largest, level.largest[block]);
      const left = x * side >> 1, right = Math.min(left + (side >> 1), cells.width);
      const top = y * side >> 1, bottom = Math.min(top + (side >> 1), cells.height);
      for (let v = top; v < bottom; v++) {
        for (let u = left; u < right; u++) depths[v * cells.width + u] = depth;
      }
    };
    split(levels.length - 1, 0, 0);
    const { segments, squares, largest } = totals, samples = levels.at(-1).area * picture.bands;
    const psnr = squares ? 10 * Math.log10(picture.peak ** 2 * samples / squares) : null;
    Object.assign(this, { picture, levels, means, colours, depths, cellsPerRow: cells.width, segments, psnr, largestError: largest });
  }

  depthAt(x, y) {
    return this.depths[(y >> 1) * this.cellsPerRow + (x >> 1)];
  }

  segmentAt(x, y) {
    const depth = this.depthAt(x, y), level = this.levels[depth];
    return level.first + (y >> depth) * level.width + (x >> depth);
  }

  blockAt(x, y) {
    const side = 1 << this.depthAt(x, y), left = x - x % side, top = y - y % side;
    const { width, height } = this.picture;
    return { left, top, width: Math.min(side, width - left), height: Math.min(side, height - top) };
  }

  /** The label that `imgseg segment` gives a pixel. Leaves are numbered by top left corner, in raster order. */
  labelAt(x, y) {
    if (!this.picture.isValid(x, y)) return 0;
    this.numbers ??= this.numberLeaves();
    return this.numbers[this.segmentAt(x, y)];
  }

  numberLeaves() {
    const { picture, levels } = this, numbers = new Int32Array(this.means.length / picture.channels);
    for (let y = 0, count = 0; y < picture.height; y++) {
      for (let x = 0; x < picture.width; x += 1 << this.depthAt(x, y)) {
        const depth = this.depthAt(x, y), level = levels[depth], segment = this.segmentAt(x, y);
        if (y % (1 << depth)) continue;
        if (depth ? level.ranges[segment - level.first] >= 0 : picture.isValid(x, y)) numbers[segment] = ++count;
      }
    }
    return numbers;
  }
}
