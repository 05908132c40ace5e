// The charts of views/curves.py, and the silhouette plot, as SVG that follows the page's colours.

const FRAME = { width: 260, height: 170, left: 42, right: 248, top: 8, bottom: 134 };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;

function draw(parent, name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

/** Round ticks among the values, and `at`, which places a value between `start` and `end`. */
function axis(values, isLog, start, end) {
  const warp = isLog ? Math.log10 : Number, [least, most] = [Math.min(...values), Math.max(...values)].map(warp);
  const margin = (most - least) * 0.05 || Math.abs(most) * 0.05 || 1, low = least - margin, high = most + margin;
  const rough = (high - low) / 5, power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((digit) => digit * power).find((each) => each >= rough);
  const ticks = [], stride = isLog ? Math.ceil(step) : step;
  for (let tick = Math.ceil(low / stride); tick * stride <= high; tick++) ticks.push(tick * stride + 0);
  const at = (value) => start + (end - start) * (warp(value) - low) / (high - low);
  if (!isLog) return { at, ticks };
  const decades = ticks.map((tick) => 10 ** tick), fine = [decades[0] / 10, ...decades].flatMap((tick) => [tick, 3 * tick]);
  return { at, ticks: high - low > 2.5 ? decades : fine.filter((tick) => warp(tick) >= low && warp(tick) <= high) };
}

function newChart(parent, title, xTitle, x, y) {
  const { width, height, left, right, top, bottom } = FRAME, figure = parent.appendChild(document.createElement("figure"));
  figure.appendChild(document.createElement("figcaption")).textContent = title;
  const svg = draw(figure, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title}, against ${xTitle}` });
  for (const tick of x.ticks) {
    draw(svg, "path", { class: "grid", d: `M${x.at(tick)} ${top}V${bottom}` });
    draw(svg, "text", { x: x.at(tick), y: bottom + 14, "text-anchor": "middle" }, compact(tick));
  }
  for (const tick of y.ticks) {
    draw(svg, "path", { class: "grid", d: `M${left} ${y.at(tick)}H${right}` });
    draw(svg, "text", { x: left - 5, y: y.at(tick) + 4, "text-anchor": "end" }, compact(tick));
  }
  draw(svg, "text", { x: (left + right) / 2, y: height - 5, "text-anchor": "middle" }, xTitle);
  return svg;
}

function drawCurves(parent, { x_title, y_title, x_log, y_log, curves }) {
  const x = axis(curves.flatMap((curve) => curve.xs), x_log, FRAME.left, FRAME.right);
  const y = axis(curves.flatMap((curve) => [...curve.ys, curve.auto ?? curve.ys[0]]), y_log, FRAME.bottom, FRAME.top);
  const svg = newChart(parent, y_title, x_title, x, y);
  for (const { colour, xs, ys, rows, auto } of curves) {
    const points = xs.map((each, at) => [x.at(each), y.at(ys[at])]), group = draw(svg, "g", { color: colour });
    draw(group, "polyline", { points: points.join(" ") });
    if (auto !== null) {
      draw(group, "path", { class: "auto", d: `M${FRAME.left} ${y.at(auto)}H${FRAME.right}` });
      draw(group, "text", { x: FRAME.right, y: y.at(auto) - 3, "text-anchor": "end" }, "auto");
    }
    points.forEach(([cx, cy], at) => {
      const dot = draw(group, "circle", { cx, cy, r: points.length > 30 ? 1.5 : 3, "data-row": rows[at] });
      draw(dot, "title", {}, `${data.rows[rows[at]].setting}: ${brief(ys[at])}`);
    });
  }
}

/** A band for each cluster, as high as its share of the pixels, with their silhouettes in order. */
function drawSilhouettes(parent, title, { clusters, mean }) {
  const { left, right, top, bottom } = FRAME, gap = Math.min(2, 30 / clusters.length);
  const x = axis([0, 1, ...clusters.map(({ widths }) => widths.at(-1))], false, left, right);
  const svg = newChart(parent, title, "silhouette of each pixel", x, { ticks: [] });
  let y = top;
  for (const { label, share, colour, widths } of clusters) {
    const height = share * (bottom - top - gap * clusters.length), step = height / widths.length;
    const stairs = widths.map((width, at) => `H${x.at(width)}V${y + (at + 1) * step}`).join("");
    draw(svg, "path", { class: "band", fill: colour, d: `M${x.at(0)} ${y}${stairs}H${x.at(0)}Z` });
    if (height > 8) draw(svg, "text", { x: left - 5, y: y + height / 2 + 4, "text-anchor": "end" }, label);
    y += height + gap;
  }
  draw(svg, "path", { class: "mean", d: `M${x.at(mean)} ${top}V${bottom}` });
}

for (const chart of data.charts) drawCurves(byId("charts"), chart);
