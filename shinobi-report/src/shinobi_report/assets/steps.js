// The timeline: a row for each step, which can be searched and sorted.

const CHUNK = 100;
const CLOCK_UNITS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400,
];
const span =
  steps.reduce((end, { start = 0, seconds = 0 }) => Math.max(end, start + seconds), 0) || 1;
const percent = (seconds) => `${((100 * seconds) / span).toFixed(3)}%`;

function clock(seconds, unit) {
  const [size, name] = [
    [3600, "h"],
    [60, "min"],
  ].find(([n]) => unit >= n) ?? [1, "s"];
  return seconds ? `${Number((seconds / size).toPrecision(6))} ${name}` : "0";
}

function axis() {
  const marks = ticks(0, span, 6, span > 6 ? CLOCK_UNITS : []);
  const mark = (at) => html("span", { style: `left:${percent(at)}` }, clock(at, marks[1]));
  return html("span", { class: "track axis" }, marks.filter((at) => at <= span * 0.95).map(mark));
}

function row(number) {
  const { name, status, start, seconds, took, peak } = steps[number];
  // A step that was killed has no known end.
  const style = `left:${percent(start)};width:${percent(seconds ?? 0)}`;
  return html(
    "button",
    { class: "row", ...opens(number) },
    html("span", { class: "name" }, name),
    html("span", {}, status === "ok" ? took : status),
    html("span", {}, peak),
    html("span", { class: "track" }, start != null && html("i", { style })),
  );
}

// The whole of a long run at a glance. Steps that overlap get lanes of their own.
function overview() {
  const timed = [...steps.keys()].filter((n) => steps[n].start != null);
  const ends = [];
  const bars = timed
    .sort((a, b) => steps[a].start - steps[b].start)
    .map((number) => {
      const { start, seconds = 0, status } = steps[number];
      const free = ends.findIndex((end) => end <= start + 0.002);
      const lane = free < 0 ? ends.length : free;
      ends[lane] = start + seconds;
      const width = Math.max((1000 * seconds) / span, status === "ok" ? 0.3 : 4);
      const x = Math.min((1000 * start) / span, 1000 - width);
      return svg("rect", {
        x,
        width,
        y: lane + 0.1,
        height: 0.8,
        "data-step": number,
        "data-status": status,
      });
    });
  const size = { viewBox: `0 0 1000 ${ends.length}`, height: Math.min(ends.length * 16, 160) };
  const drawing = svg("svg", { ...size, preserveAspectRatio: "none" }, bars);
  return bars.length > 0 && html("div", { class: "overview" }, axis(), drawing);
}

async function matching(query, isStale) {
  const found = [];
  for (const [number, { name, scope, status, command }] of steps.entries()) {
    const has = (text) => text?.toLowerCase().includes(query);
    const packed = logOf(number)?.[0];
    if ([name, scope, status, command].some(has) || (packed && has(await unpack(packed))))
      found.push(number);
    if (isStale()) break;
  }
  return found;
}

function showSteps() {
  if (!steps.length) return;
  // The rounds after a loop's end would only be noise, until they are searched for.
  const usual = [...steps.keys()].filter((number) => steps[number].status !== "skipped");
  let [listed, order] = [usual, null];
  const [list, tally] = [
    html("div", { class: "list" }),
    html("span", { class: "muted", role: "status" }),
  ];
  const search = html("input", {
    type: "search",
    id: "find",
    placeholder: "Search steps and logs",
    "aria-label": "Search steps and logs",
  });
  // Rows are made as they scroll into view.
  const unfilled = new WeakMap();
  const reveal = ({ isIntersecting, target }) => {
    if (isIntersecting && !target.firstChild) target.append(...unfilled.get(target).map(row));
  };
  const watcher = new IntersectionObserver((seen) => seen.forEach(reveal), {
    root: list,
    rootMargin: "600px",
  });
  const draw = () => {
    const sorted = order
      ? listed.toSorted((a, b) => (steps[b][order] ?? -1) - (steps[a][order] ?? -1))
      : listed;
    watcher.disconnect();
    list.replaceChildren();
    for (let i = 0; i < sorted.length; i += CHUNK) {
      const chunk = sorted.slice(i, i + CHUNK);
      const holder = html("div", { style: `height:calc(${chunk.length} * var(--row))` });
      list.append(holder);
      unfilled.set(holder, chunk);
      if (i) watcher.observe(holder);
      else reveal({ isIntersecting: true, target: holder });
    }
    tally.textContent = search.value
      ? `${listed.length} found${logs.some((log) => log?.[2]) ? " in what is here of the logs" : ""}`
      : count(listed.length, "step");
  };
  search.oninput = async () => {
    const typed = search.value;
    tally.textContent = "searching…";
    const found = typed ? await matching(typed.toLowerCase(), () => search.value !== typed) : usual;
    if (search.value !== typed) return;
    listed = found;
    draw();
  };
  const sorter = (title, key) =>
    html("button", { title: "Sort", onclick: () => ((order = key), draw()) }, title);
  fill(byId("steps"), {}, [
    html("div", { class: "bar" }, html("h2", {}, "Timeline"), tally, search),
    steps.length > 40 && overview(),
    html(
      "div",
      { class: "row head" },
      sorter("Step", null),
      sorter("Took", "seconds"),
      sorter("Memory", "memory"),
      axis(),
    ),
    list,
  ]).hidden = false;
  draw();
  list.scrollTop =
    (list.scrollHeight * usual.indexOf(model.failure)) / usual.length - list.clientHeight / 2;
}
