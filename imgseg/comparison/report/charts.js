// Draws the charts and silhouette plots of comparison/charts.py as SVG, in the page's own colours.

const FRAME = { width: 260, height: 170, left: 42, right: 248, top: 8, bottom: 134 };
const formatTick = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;

function addSvg(parent, name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

/**
 * Fits an axis to the values. Returns its round `ticks`, and the function `at`, which maps a value to
 * a coordinate between `start` and `end`.
 */
function fitAxis(values, isLog, start, end) {
  const transform = isLog ? Math.log10 : Number;
  const [min, max] = [Math.min(...values), Math.max(...values)].map(transform);
  const margin = (max - min) * 0.05 || Math.abs(max) * 0.05 || 1, low = min - margin, high = max + margin;
  const rough = (high - low) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((digit) => digit * power).find((each) => each >= rough);
  const ticks = [], stride = isLog ? Math.ceil(step) : step;
  for (let tick = Math.ceil(low / stride); tick * stride <= high; tick++) ticks.push(tick * stride + 0); // Adding 0 turns -0 into 0.
  const at = (value) => start + (end - start) * (transform(value) - low) / (high - low);
  if (!isLog) return { at, ticks };
  // A short logarithmic axis also gets ticks at 3, 30 and so on.
  const decades = ticks.map((tick) => 10 ** tick);
  const fine = [decades[0] / 10, ...decades].flatMap((tick) => [tick, 3 * tick]);
  return { at, ticks: high - low > 2.5 ? decades : fine.filter((tick) => transform(tick) >= low && transform(tick) <= high) };
}

/** Appends a figure with a title, a grid and tick labels, and returns its SVG element. */
function newChart(parent, title, xTitle, x, y) {
  const { width, height, left, right, top, bottom } = FRAME;
  const figure = parent.appendChild(document.createElement("figure"));
  figure.appendChild(document.createElement("figcaption")).textContent = title;
  const svg = addSvg(figure, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}, against ${xTitle}` });
  for (const tick of x.ticks) {
    addSvg(svg, "path", { class: "grid", d: `M${x.at(tick)} ${top}V${bottom}` });
    addSvg(svg, "text", { x: x.at(tick), y: bottom + 14, "text-anchor": "middle" }, formatTick(tick));
  }
  for (const tick of y.ticks) {
    addSvg(svg, "path", { class: "grid", d: `M${left} ${y.at(tick)}H${right}` });
    addSvg(svg, "text", { x: left - 5, y: y.at(tick) + 4, "text-anchor": "end" }, formatTick(tick));
  }
  addSvg(svg, "text", { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, xTitle);
  return svg;
}

function drawCurves(parent, { x_title, y_title, x_log, y_log, curves }) {
  const x = fitAxis(curves.flatMap((curve) => curve.xs), x_log, FRAME.left, FRAME.right);
  const y = fitAxis(curves.flatMap((curve) => [...curve.ys, curve.auto ?? curve.ys[0]]), y_log, FRAME.bottom, FRAME.top);
  const svg = newChart(parent, y_title, x_title, x, y);
  for (const { colour, xs, ys, rows, auto } of curves) {
    const points = xs.map((each, at) => [x.at(each), y.at(ys[at])]), group = addSvg(svg, "g", { color: colour });
    addSvg(group, "polyline", { points: points.join(" ") });
    if (auto !== null) {
      addSvg(group, "path", { class: "auto", d: `M${FRAME.left} ${y.at(auto)}H${FRAME.right}` });
      addSvg(group, "text", { x: FRAME.right, y: y.at(auto) - 3, "text-anchor": "end" }, "auto");
    }
    points.forEach(([cx, cy], at) => {
      const dot = addSvg(group, "circle", { cx, cy, r: points.length > 30 ? 1.5 : 3, "data-row": rows[at] });
      addSvg(dot, "title", {}, `${data.rows[rows[at]].setting}: ${formatNumber(ys[at])}`);
    });
  }
}

/** Draws a band of sorted silhouette widths for each cluster. Its height is the cluster's share of the pixels. */
function drawSilhouettes(parent, title, { clusters, mean }) {
  const { left, right, top, bottom } = FRAME, gap = Math.min(2, 30 / clusters.length);
  const x = fitAxis([0, 1, ...clusters.map(({ widths }) => widths.at(-1))], false, left, right);
  const svg = newChart(parent, title, "silhouette of each pixel", x, { ticks: [] });
  let y = top;
  for (const { label, share, colour, widths } of clusters) {
    const height = share * (bottom - top - gap * clusters.length), step = height / widths.length;
    const stairs = widths.map((width, at) => `H${x.at(width)}V${y + (at + 1) * step}`).join("");
    addSvg(svg, "path", { class: "band", fill: colour, d: `M${x.at(0)} ${y}${stairs}H${x.at(0)}Z` });
    if (height > 8) addSvg(svg, "text", { x: left - 5, y: y + height / 2 + 4, "text-anchor": "end" }, label);
    y += height + gap;
  }
  addSvg(svg, "path", { class: "mean", d: `M${x.at(mean)} ${top}V${bottom}` });
}

for (const chart of data.charts) drawCurves(byId("charts"), chart);
// The silhouette plot changes with the selected row. It keeps the last place, so that the charts stay still.
byId("charts").append(byId("silhouettes"));
byId("silhouettes").hidden = !data.rows.some((row) => row.silhouettes);
