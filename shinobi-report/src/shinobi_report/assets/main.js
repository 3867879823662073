// The products and the datasets, and the start.

function showProducts() {
  const gallery = html("div", { class: "gallery" });
  const shown = someOf(model.products, 12, ([number, path]) => figure(number, path), gallery);
  fill(byId("products"), {}, shown).hidden = !model.products.length;
}

function version({ version: id, step, origin, size, marks = [], readers }) {
  const before = origin?.startsWith("(")
    ? origin.slice(1, -1)
    : origin && `as an earlier run's ${origin} left it`;
  const read = someOf(
    readers,
    6,
    (number) => [stepLink(number), " "],
    html("span", {}, "read by "),
  );
  return html(
    "li",
    {},
    html("code", { class: "muted" }, id.slice(0, 8)),
    step == null ? html("span", {}, before ?? "as found") : stepLink(step),
    muted([...marks, size].filter(Boolean).join(" · ")),
    readers.length > 0 && html("span", { class: "muted readers" }, read),
  );
}

function showDatasets() {
  const dataset = ({ path, versions }) =>
    html(
      "div",
      {},
      html("h3", {}, path),
      someOf(versions, 20, version, html("ol", { class: "versions" })),
    );
  fill(byId("datasets"), {}, someOf(model.datasets, 8, dataset, html("div", { class: "beside" })));
  byId("datasets").hidden = !model.datasets.length;
}

showLoops();
showSteps();
showProducts();
showDatasets();
document.querySelector("main").addEventListener("click", ({ target }) => {
  const clicked = target.closest("[data-step]");
  if (!clicked) return;
  opener = clicked;
  openStep(Number(clicked.dataset.step), clicked.parentNode.dataset?.path);
});
addEventListener(
  "keydown",
  ({ key, target }) => key === "Escape" && !target.value && openStep(null),
);
const linked = Number(location.hash.slice(1)) - 1;
if (steps[linked] || model.failure != null) await openStep(steps[linked] ? linked : model.failure);
// Last, since it must fit beside the panel.
showGraph();
requestAnimationFrame(() => requestAnimationFrame(() => (document.body.dataset.ready = "")));
