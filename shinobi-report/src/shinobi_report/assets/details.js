// The panel with all that is known of one step.

const MOST_MARKS = 2000;
let opened = null;
let opener = null;

const pairs = (rows) =>
  html(
    "dl",
    {},
    rows.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );
const icon = (sign, label, onclick) =>
  html("button", { class: "icon", "aria-label": label, title: label, onclick }, sign);
const part = (title, rows, make = pairs) => rows && [html("h3", {}, title), make(rows)];

// The text, with each match of `query` marked. A line that begins with NUL stands for a gap.
function marked(text, query) {
  const literal = query.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const [nodes, marks] = [[], []];
  let [done, total] = [0, 0];
  for (const match of text.matchAll(new RegExp(`\0.*\n${query && `|${literal}`}`, "gi"))) {
    const isGap = match[0][0] === "\0";
    if (!isGap && ++total > MOST_MARKS) continue;
    const node = isGap
      ? html("span", { class: "cut" }, match[0].slice(1, -1))
      : html("mark", {}, match[0]);
    nodes.push(text.slice(done, match.index), node);
    if (!isGap) marks.push(node);
    done = match.index + match[0].length;
  }
  return { nodes: [...nodes, text.slice(done)], marks, total };
}

async function logViewer(number) {
  const [packed, size, isCut] = logOf(number);
  const text = packed ? await unpack(packed) : `\0all of it left out\n`;
  const [view, tally] = [
    html("pre", { class: "log", tabindex: 0 }),
    html("span", { class: "muted", role: "status" }),
  ];
  const search = html("input", {
    type: "search",
    placeholder: "Search this log",
    "aria-label": "Search this log",
  });
  let [marks, total, current] = [[], 0, 0];
  const move = (by) => {
    marks[current]?.classList.remove("current");
    current = (current + by + marks.length) % marks.length || 0;
    marks[current]?.classList.add("current");
    tally.textContent = !search.value ? size : total ? `${current + 1} of ${total}` : "no match";
    if (total) view.scrollTop = marks[current].offsetTop - view.clientHeight / 2;
  };
  const find = () => {
    const found = marked(text, search.value);
    [marks, total, current] = [found.marks, found.total, 0];
    view.replaceChildren(...found.nodes);
    move(0);
  };
  search.oninput = find;
  search.onkeydown = (event) => event.key === "Enter" && move(event.shiftKey ? -1 : 1);
  search.value = byId("find").value;
  const { status, whole } = steps[number];
  const arrows = [
    icon("↑", "Previous match", () => move(-1)),
    icon("↓", "Next match", () => move(1)),
  ];
  const nodes = [
    html("div", { class: "bar" }, html("h3", {}, "Log"), tally, search, arrows),
    view,
    isCut && html("p", { class: "muted" }, "All of it: ", html("code", {}, whole)),
  ];
  const show = () => {
    find();
    // An error is most often at the end.
    if (!total && !["ok", "cached"].includes(status)) view.scrollTop = view.scrollHeight;
  };
  return { nodes, show };
}

function whyItRan({ status, reason, start, origin }) {
  if (origin)
    return `Nothing that it depends on had changed, so this is the work of run ${origin}.`;
  if (status === "cached")
    return "Nothing that it depends on had changed, so an earlier result was reused.";
  if (status === "skipped") return "Its loop was over before this round.";
  if (start == null) return status === "waiting" ? "It had yet to start." : "It never started.";
  return reason ? `Why it ran: ${reason}.` : "It ran because this run reuses nothing.";
}

function heading(number) {
  const { name, status } = steps[number];
  const go = (sign, to, label) => {
    const button = icon(sign, label, () => openStep(to));
    button.disabled = to !== null && !steps[to];
    return button;
  };
  const badge = html("span", { class: "badge", "data-status": status }, word(status));
  const buttons = [
    go("‹", number - 1, "Previous step"),
    go("›", number + 1, "Next step"),
    go("×", null, "Close"),
  ];
  return html("div", { class: "bar top" }, html("h2", {}, name, " ", badge), buttons);
}

// Each word is kept whole, since a browser would break a line after the dash of an option.
function commandLine(command) {
  const words = command.split(/(\s+)/).map((each, i) => (i % 2 ? each : html("span", {}, each)));
  return html("pre", { class: "command" }, words);
}

function pictures(number) {
  const onclick = ({ target }) => target.closest(".picture")?.parentNode.classList.toggle("large");
  return html(
    "div",
    { class: "gallery", onclick },
    steps[number].previews.map(({ path }) => figure(number, path)),
  );
}

// With `path`, at that picture.
async function openStep(number, path) {
  if (number === null && opened === null) return;
  const [panel, step] = [byId("details"), steps[number]];
  opened = number;
  const log = step && logOf(number) && (await logViewer(number));
  if (opened !== number) return;
  // The page makes room for the panel, and what was clicked must stay where it is.
  const level = () => opener?.getBoundingClientRect().y ?? 0;
  const before = level();
  panel.hidden = !step;
  if (!step) dispatchEvent(new Event("panel-closed"));
  scrollBy(0, level() - before);
  panel.replaceChildren();
  history.replaceState(null, "", step ? `#${number + 1}` : "#");
  if (!step) return opener?.focus({ preventScroll: true });
  const previews = part("Previews", step.previews, () => pictures(number));
  fill(panel, {}, [
    heading(number),
    html(
      "p",
      { class: "muted" },
      [step.scope, step.took, whyItRan(step)].filter(Boolean).join(" · "),
    ),
    step.problem && html("pre", { class: "problem" }, step.problem),
    path && previews,
    part("Command line", step.command, commandLine),
    log?.nodes,
    part("Parameters", step.parameters),
    part("Outputs", step.outputs),
    part("Resources", step.resources),
    !path && previews,
    part("Paths", step.paths),
  ]);
  for (const each of panel.querySelectorAll("figure"))
    each.classList.toggle("large", each.dataset.path === path);
  log?.show();
  panel.scrollTop = 0;
  if (!panel.contains(document.activeElement)) panel.focus({ preventScroll: true });
}
