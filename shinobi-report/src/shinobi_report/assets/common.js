// The scripts are joined into one module. Text enters the page only as text nodes and attributes.

const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).text();
}

const model = JSON.parse(await unpack(byId("model").textContent));
const steps = model.steps;
let logs;

// A step's packed log, its size, and whether it is shortened; nothing if it has none.
const logOf = (number) => (logs ??= JSON.parse(byId("logs").textContent))[number];

const word = (status) => (status === "ok" ? "ran" : status);
const count = (n, thing) => `${n.toLocaleString("en")} ${thing}${n === 1 ? "" : "s"}`;
const muted = (...text) => html("span", { class: "muted" }, text);

// A click on anything with these attributes opens the step.
const opens = (number) => ({
  "data-step": number,
  "data-status": steps[number].status,
  title: `${steps[number].name}: ${word(steps[number].status)}`,
});
const stepLink = (number) =>
  html("button", { class: "link", ...opens(number) }, steps[number].name);

// Round numbers, about `wanted` of them, that enclose the range.
function ticks(low, high, wanted, units) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const unit = [...(units ?? []), ...[1, 2, 5, 10].map((n) => n * power)].find((n) => n >= rough);
  const first = Math.floor(low / unit);
  return Array.from({ length: Math.ceil(high / unit) - first + 1 }, (_, i) => (first + i) * unit);
}

// The first `limit` items, and a button for the rest.
function someOf(items, limit, make, holder) {
  const more = html("button", { class: "more" }, `Show all ${items.length.toLocaleString("en")}`);
  more.onclick = () => (more.remove(), fill(holder, {}, items.slice(limit).map(make)));
  return [fill(holder, {}, items.slice(0, limit).map(make)), items.length > limit && more];
}

function figure(number, path, heading) {
  const { picture, facts = [], why } = steps[number].previews.find((each) => each.path === path);
  const face = picture ? html("img", { src: picture, alt: path }) : muted(`No preview: ${why}`);
  return html(
    "figure",
    { "data-path": path },
    html("button", { class: picture ? "picture" : "picture absent", ...opens(number) }, face),
    html(
      "figcaption",
      {},
      html("b", {}, heading ?? path),
      heading && muted(path),
      facts.map((f) => muted(f)),
    ),
  );
}
