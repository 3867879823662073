// The graph. CSS places the boxes, and the arrows are drawn to wherever they have landed.

const URGENCY = [
  "failed",
  "killed",
  "interrupted",
  "running",
  "queued",
  "ok",
  "cached",
  "waiting",
  "not run",
];
const MOST_PIPS = 12;
// A larger graph would hold up the rest of the page.
const MOST_BOXES = 500;
const HEAD = 7;
const frames = [];

// The step that best stands for several: the first that went wrong, or else the last that ran.
function telling(numbers) {
  const status = URGENCY.find((each) => numbers.some((n) => steps[n].status === each));
  const found = numbers.filter((n) => steps[n].status === status);
  return (status === "ok" ? found.at(-1) : found[0]) ?? numbers[0];
}

function states(numbers) {
  if (numbers.length <= MOST_PIPS) {
    return numbers.map((n) => html("button", { class: "pip", ...opens(n) }));
  }
  const groups = new Map();
  for (const n of numbers) groups.get(steps[n].status)?.push(n) ?? groups.set(steps[n].status, [n]);
  return [...groups].map(([status, own]) =>
    html(
      "button",
      { class: "tally", ...opens(own[0]) },
      `${own.length.toLocaleString("en")} ${word(status)}`,
    ),
  );
}

function stepBox({ label, steps: numbers }) {
  if (!numbers.length)
    return html(
      "div",
      { class: "box" },
      html("span", { class: "name" }, label),
      muted("nothing to do"),
    );
  const number = telling(numbers);
  const { scope, status, took } = steps[number];
  const note = numbers.length > 1 ? states(numbers) : muted(status === "ok" ? took : status);
  return html(
    "div",
    { class: "box", ...opens(number) },
    html("button", { class: "name" }, label),
    scope !== label && muted(scope),
    html("div", { class: "states" }, note),
  );
}

function frameLabel(box) {
  if (box.kind !== "loop") {
    const note = { scatter: " for each item", recipe: "" }[box.kind] ?? " and its calls";
    return [html("b", {}, box.label), muted(note), box.steps.length > 0 && states(box.steps)];
  }
  const own = (box.members.find((each) => each.kind !== "loop") ?? box).steps.map((n) => steps[n]);
  const last = (some) => some.reduce((most, step) => Math.max(most, step.round), 0);
  const begun = own.filter((step) => step.start != null || step.status === "cached");
  const note = own.length ? ` ${last(begun)} of up to ${count(last(own), "round")}` : "";
  return [html("b", {}, `↻ ${box.label}`), muted(note)];
}

function flow(box) {
  const cells = box.members.map((each) =>
    each.members
      ? html(
          "div",
          { class: "frame" },
          html("div", { class: "label" }, frameLabel(each)),
          flow(each),
        )
      : stepBox(each),
  );
  const column = (numbers) =>
    html(
      "div",
      { class: "column" },
      numbers.map((n) => (cells[n] ??= html("div", { class: "gap" }))),
    );
  const lines = svg("path");
  const heads = svg("path", { class: "heads" });
  const node = html(
    "div",
    { class: "flow" },
    svg("svg", {}, lines, heads),
    box.columns.map(column),
  );
  frames.push({ node, cells, lines, heads, arrows: box.arrows });
  return node;
}

// All is measured before anything is changed, so that the browser lays the page out only once.
function drawArrows() {
  const drawn = frames.map(({ node, cells, arrows }) => {
    const origin = node.getBoundingClientRect();
    const down = getComputedStyle(node).flexDirection === "column";
    const at = (along, across) => (down ? `${across} ${along}` : `${along} ${across}`);
    const measure = (element) => {
      const { x, y, width, height } = element.getBoundingClientRect();
      const [along, length] = down ? [y - origin.y, height] : [x - origin.x, width];
      const level = down ? x - origin.x + width / 2 : y - origin.y + height / 2;
      return { near: along, far: along + length, level };
    };
    const places = cells.map((cell) => ({ ...measure(cell), column: measure(cell.parentNode) }));
    let [lines, heads] = ["", ""];
    for (const way of arrows) {
      const stops = way.map((number) => places[number]);
      lines += `M${at(stops[0].far, stops[0].level)}`;
      // An arrow bends only between columns, where it can hit nothing.
      for (const [index, to] of stops.slice(1).entries()) {
        const from = stops[index];
        const [start, end] = [from.column.far, to.column.near - HEAD];
        const middle = (start + end) / 2;
        lines += `L${at(start, from.level)}C${at(middle, from.level)} ${at(middle, to.level)}`;
        lines += ` ${at(end, to.level)}`;
      }
      const { near, level } = stops.at(-1);
      lines += `L${at(near - HEAD, level)}`;
      heads += `M${at(near, level)}L${at(near - HEAD, level - 4)}L${at(near - HEAD, level + 4)}Z`;
    }
    return [lines, heads];
  });
  for (const [index, { lines, heads }] of frames.entries()) {
    lines.setAttribute("d", drawn[index][0]);
    heads.setAttribute("d", drawn[index][1]);
  }
}

const boxesIn = (box) => box.members?.reduce((sum, each) => sum + boxesIn(each), 0) ?? 1;

function showGraph() {
  const section = byId("graph");
  const draw = () => {
    const view = html("div", { class: "view" }, flow(model.graph));
    section.append(view);
    arrange(view);
    for (const event of ["resize", "panel-closed"]) addEventListener(event, () => arrange(view));
  };
  const boxes = boxesIn(model.graph);
  const later = html("button", { class: "more" }, `Draw all ${count(boxes, "step")}`);
  later.onclick = () => (later.remove(), draw());
  section.hidden = !model.graph.members;
  if (boxes > MOST_BOXES) section.append(later);
  else if (!section.hidden) draw();
}

// From left to right, unless that overflows and from top to bottom doesn't.
function arrange(view) {
  const overflows = () => view.scrollWidth > view.clientWidth;
  view.classList.remove("down");
  if (overflows()) view.classList.add("down");
  if (overflows() || view.scrollHeight > 1.5 * view.clientHeight) view.classList.remove("down");
  drawArrows();
  const failed = view.querySelector(`.box[data-step="${model.failure}"]`)?.getBoundingClientRect();
  const { x, y, width, height } = view.getBoundingClientRect();
  if (failed) view.scrollBy(failed.x + failed.width / 2 - x - width / 2, failed.y - y - height / 2);
}
