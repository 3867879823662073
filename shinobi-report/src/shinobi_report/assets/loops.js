// Each loop: its images side by side, and its numbers against the round.

const PLOT = { width: 300, height: 232, left: 50, right: 24, top: 20, bottom: 36 };

function figures(value, digits = 4) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e6))
    return Number(value.toPrecision(digits)).toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

function plot(title, lines) {
  const { width, height, left, right, top, bottom } = PLOT;
  const points = lines.flatMap((line) => line.points);
  const range = (index) =>
    [Math.min, Math.max].map((f) => points.map((p) => p[index]).reduce((a, b) => f(a, b)));
  const [[first, last], [least, most]] = [range(0), range(2)];
  const margin = most - least > Math.abs(most) * 1e-12 ? 0 : Math.abs(most) / 10 || 1;
  // From zero, if that is near.
  const levels = ticks(least > 0 && least < most / 3 ? 0 : least - margin, most + margin, 5);
  const [low, high] = [levels[0], levels.at(-1)];
  const x = (round) =>
    left +
    20 +
    (last > first ? (round - first) / (last - first) : 0.5) * (width - left - right - 20);
  const y = (value) => top + ((high - value) / (high - low)) * (height - top - bottom);
  const every = Math.ceil((last - first + 1) / 8);
  const rounds = [...new Set(points.map(([round]) => round))].filter(
    (round) => (round - first) % every === 0,
  );
  const text = (attributes, words) =>
    svg("text", { "text-anchor": "middle", ...attributes }, words);
  const digits = Math.min(
    Math.max(Math.ceil(Math.log10(Math.max(-low, high) / (high - low))) + 2, 3),
    15,
  );
  // Above its point, unless the line climbs through there.
  const labelLevel = (value, next) =>
    y(value) + (y(value) - y(next) > 30 && y(value) < y(low) - 18 ? 17 : -9);
  const line = ({ points: own }, index) =>
    svg(
      "g",
      { class: `line line-${index % 4}` },
      svg("polyline", {
        points: own.map(([round, , value]) => `${x(round)},${y(value)}`).join(" "),
      }),
      own.map(([round, number, value], i) => [
        svg(
          "circle",
          { cx: x(round), cy: y(value), r: 4, "data-step": number },
          svg("title", {}, `${steps[number].name}: ${value}`),
        ),
        points.length <= 6 &&
          text(
            { x: x(round), y: labelLevel(value, own[i + 1]?.[2] ?? value), class: "value" },
            figures(value),
          ),
      ]),
    );
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title} against the round` },
    levels.map((level) => [
      svg("line", { x1: left, x2: width - 8, y1: y(level), y2: y(level) }),
      text({ x: left - 6, y: y(level) + 4, "text-anchor": "end" }, figures(level, digits)),
    ]),
    rounds.map((round) => text({ x: x(round), y: height - bottom + 16 }, `${round}`)),
    text({ x: (left + width) / 2, y: height - 4 }, "round"),
    lines.map(line),
  );
  const keys = lines.map((each, index) => html("span", { class: `line line-${index}` }, each.line));
  const legend = html(
    "figcaption",
    { class: "legend" },
    lines.length > 4 ? muted(`${lines.length} lines; point at one for its step`) : keys,
  );
  return html(
    "figure",
    { class: "plot" },
    html("h3", {}, title),
    drawing,
    lines.length > 1 && legend,
  );
}

function strip({ title, line, points }, isOneOfSeveral) {
  const frame = ([round, number, path]) =>
    figure(number, path, round ? `Round ${round}` : "Before");
  const isFits = !/\.png$/i.test(points[0][2]) && points.length > 1;
  return html(
    "div",
    { class: "strip" },
    html("h3", {}, title, isOneOfSeveral && ` of ${line}`, isFits && muted(" on one colour scale")),
    html("div", { class: "frames" }, points.map(frame)),
  );
}

function showLoops() {
  for (const { label, strips, plots } of model.loops) {
    const titles = (series) => [...new Set(series.map((each) => each.title))];
    const [main, ...others] = strips;
    const draw = (each) => strip(each, titles(strips).length < strips.length);
    const drawn = titles(plots).map((title) =>
      plot(
        title,
        plots.filter((each) => each.title === title),
      ),
    );
    const rest = html(
      "details",
      {},
      html("summary", {}, `Also by round: ${titles(others).join(", ")}`),
    );
    rest.addEventListener("toggle", () => fill(rest, {}, others.map(draw)), { once: true });
    const heading = html("h2", {}, `Loop ${label}, round by round`);
    const body = html("div", { class: "rounds" }, main && draw(main), drawn);
    byId("loops").append(html("section", {}, heading, body, others.length > 0 && rest));
  }
}
