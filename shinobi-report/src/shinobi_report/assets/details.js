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
  const [packed, size] = logOf(number);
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
  const arrow = (sign, by, name) =>
    html("button", { class: "icon", "aria-label": name, onclick: () => move(by) }, sign);
  const quoted = /^[\w.-]+$/.test(steps[number].name)
    ? steps[number].name
    : `'${steps[number].name.replaceAll("'", "'\\''")}'`;
  const nodes = [
    html(
      "div",
      { class: "bar" },
      html("h3", {}, "Log"),
      tally,
      search,
      arrow("↑", -1, "Previous match"),
      arrow("↓", 1, "Next match"),
    ),
    view,
    text.includes("\0") &&
      html(
        "p",
        { class: "muted" },
        "All of it: ",
        html("code", {}, `ninja logs ${steps[number].origin ?? model.run} ${quoted}`),
      ),
  ];
  // An error is most often at the end.
  const show = () => (
    find(),
    total || ["ok", "cached"].includes(steps[number].status) || (view.scrollTop = view.scrollHeight)
  );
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

async function openStep(number) {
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
  const go = (sign, to, name) =>
    html(
      "button",
      {
        class: "icon",
        "aria-label": name,
        title: name,
        disabled: to === null || steps[to] ? null : "",
        onclick: () => openStep(to),
      },
      sign,
    );
  const badge = html("span", { class: "badge", "data-status": step.status }, word(step.status));
  const pictures = (previews) =>
    html(
      "div",
      { class: "gallery" },
      previews.map(({ path }) => figure(number, path)),
    );
  fill(panel, {}, [
    html(
      "div",
      { class: "bar top" },
      html("h2", {}, step.name, " ", badge),
      go("‹", number - 1, "Previous step"),
      go("›", number + 1, "Next step"),
      go("×", null, "Close"),
    ),
    html(
      "p",
      { class: "muted" },
      [step.scope, step.took].filter(Boolean).map((each) => `${each} · `),
      whyItRan(step),
    ),
    step.problem && html("pre", { class: "problem" }, step.problem),
    part("Command line", step.command, (command) => html("pre", { class: "command" }, command)),
    log?.nodes,
    part("Parameters", step.parameters),
    part("Outputs", step.outputs),
    part("Resources", step.resources),
    part("Previews", step.previews, pictures),
    part("Paths", step.paths),
  ]);
  log?.show();
  panel.scrollTop = 0;
  if (!panel.contains(document.activeElement)) panel.focus({ preventScroll: true });
}
