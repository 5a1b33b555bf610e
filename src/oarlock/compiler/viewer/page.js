"use strict";
// Text from the data only ever becomes text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ROW = 32, SPINE = 58;
const state = { program: 0, stage: 0, place: null, kernel: null };
const program = () => data.programs[state.program];

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function fill(id, nodes) {
  const fragment = document.createDocumentFragment();
  for (const node of nodes) fragment.append(node);
  byId(id).replaceChildren(fragment);
}

function scaled(amount, units) {
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(amount, 1)) / 3));
  return `${+(amount / 1000 ** power).toPrecision(3)} ${units[power]}`;
}
const duration = (nanoseconds) => scaled(nanoseconds, ["ns", "µs", "ms", "s"]);
const totalTime = (kernels) => kernels.reduce((sum, kernel) => sum + kernel.time, 0);

// Odd parts are a called name or a type.
const colored = (text) => text.split(/(\b[\w.]+(?=\()|\b(?:b?float|u?int|complex|bool)\d*\[[^\]]*\])/)
  .map((part, n) => (n % 2 ? element("span", part.endsWith("]") ? "type" : "call", part) : part));

function linked(node, place) {
  if (place !== null) {
    node.classList.add("linked");
    node.dataset.place = place;
  }
  return node;
}

function showSource() {
  const nodes = [], costs = new Map(), whole = totalTime(program().kernels);
  for (const kernel of program().kernels) costs.set(kernel.place, (costs.get(kernel.place) ?? 0) + kernel.time);
  for (const file of data.sources) {
    nodes.push(element("div", "file", file.name));
    file.lines.forEach(([number, text, place], n) => {
      if (n && file.lines[n - 1][0] !== number - 1) nodes.push(element("div", "gap"));
      const share = place !== null && costs.get(place) ? `${Math.round((100 * costs.get(place)) / whole)}%` : "";
      const parts = [element("span", "number", number), element("span", "", text), element("span", "cost", share)];
      nodes.push(linked(element("div", "line", ...parts), place));
    });
  }
  fill("source", nodes);
  byId("source-pane").hidden = !nodes.length;
}

function showStage() {
  const { stages } = program(), wanted = byId("filter").value;
  fill("stages", stages.map((stage, n) => {
    const button = element("button", "", stage.name, element("span", "", stage.count));
    button.title = `${stage.count} ${stage.unit}`;
    button.setAttribute("aria-pressed", n === state.stage);
    button.onclick = () => { state.stage = n; showStage(); highlight(["ir"]); };
    return button;
  }));
  const lines = stages[state.stage].lines.filter(([text]) => text.includes(wanted));
  fill("ir", lines.map(([text, place]) => linked(element("div", "line", ...colored(text)), place)));
}

function edges(kernels) {
  const svg = shape("svg", { width: SPINE + 8, height: kernels.length * ROW }), y = (n) => (n + 0.5) * ROW;
  kernels.forEach((kernel, to) => {
    for (const from of kernel.inputs) {
      const x = SPINE - Math.min(72, 13 * Math.log2(to - from));
      const d = `M${SPINE} ${y(from)}C${x} ${y(from)} ${x} ${y(to)} ${SPINE} ${y(to)}`;
      svg.append(shape("path", { d, "data-from": from, "data-to": to }));
    }
  });
  kernels.forEach((kernel, n) => svg.append(shape("circle", { cx: SPINE, cy: y(n), r: 4, class: kernel.kind })));
  return svg;
}

function showGraph() {
  const { kernels } = program(), isSorted = byId("slowest").checked, order = [...kernels.keys()];
  const longest = kernels.reduce((most, kernel) => Math.max(most, kernel.time), 1);
  if (isSorted) order.sort((a, b) => kernels[b].time - kernels[a].time);
  const rows = order.map((n) => {
    const kernel = kernels[n], group = element("span", `group ${kernel.kind}`, kernel.ops.join(" · "));
    const row = element("div", "kernel", group, element("span", "shape", kernel.shape));
    group.title = kernel.ops.join(", ");
    group.style.marginLeft = `${16 * kernel.depth}px`;
    if (kernel.time !== null) {
      const bar = element("div", "bar");
      bar.style.width = `${(100 * kernel.time) / longest}%`;
      row.append(element("span", "time", element("div", "track", bar), duration(kernel.time)));
    }
    row.dataset.kernel = n;
    return linked(row, kernel.place);
  });
  byId("graph").classList.toggle("sorted", isSorted);
  fill("graph", isSorted ? rows : [...rows, edges(kernels)]);
}

function showDetail() {
  const kernel = program().kernels[state.kernel];
  byId("detail").hidden = !kernel;
  if (!kernel) return;
  const facts = [`kernel ${state.kernel}`];
  if (kernel.time) {
    facts.push(duration(kernel.time) + (kernel.runs > 1 ? ` in ${kernel.runs} runs` : ""));
    if (kernel.flops) facts.push(`${(kernel.flops / kernel.time).toFixed(1)} GFLOP/s`);
    if (kernel.bytes) facts.push(`${(kernel.bytes / kernel.time).toFixed(1)} GB/s`);
  }
  const code = kernel.code.map((text) => element("div", "line", ...colored(text)));
  fill("detail", [element("div", "file", facts.join(" · ")), ...code]);
}

function highlight(panesToScroll) {
  showDetail();
  const mark = (name, selector) => {
    for (const node of document.querySelectorAll(`.${name}`)) node.classList.remove(name);
    for (const node of document.querySelectorAll(selector)) node.classList.add(name);
  };
  mark("chosen", `[data-place="${state.place}"], [data-kernel="${state.kernel}"]`);
  mark("current", `[data-kernel="${state.kernel}"]`);
  mark("hot", `[data-from="${state.kernel}"], [data-to="${state.kernel}"]`);
  for (const pane of panesToScroll.map(byId)) {
    const first = pane.querySelector(".current") ?? pane.querySelector(".chosen");
    const above = first ? first.offsetTop - pane.scrollTop : 0;
    if (above < 0 || above > pane.clientHeight - ROW) pane.scrollTop = first.offsetTop - pane.clientHeight / 3;
  }
}

function showProgram() {
  const { stages, kernels, arena, note } = program(), time = totalTime(kernels);
  const figures = [[stages[0].count, "ops"], [kernels.length, "kernels"], [scaled(arena, ["B", "kB", "MB", "GB"]), "arena"]];
  if (time) figures.push([duration(time), "in kernels"]);
  fill("figures", figures.map(([figure, label]) => element("span", "", element("b", "", figure), ` ${label}`)));
  byId("note").textContent = note;
  showSource();
  showStage();
  showGraph();
  highlight(["source", "ir", "graph"]);
}

for (const id of ["source", "ir", "graph"]) {
  byId(id).onclick = ({ target }) => {
    const row = target.closest(".line, .kernel");
    if (!row) return;
    row.classList.toggle("open");
    state.place = row.dataset.place ?? null;
    state.kernel = row.dataset.kernel ?? null;
    highlight(["source", "ir", "graph"].filter((other) => other !== id));
  };
}
byId("filter").oninput = () => { showStage(); highlight([]); };
byId("slowest").onchange = () => { showGraph(); byId("graph").scrollTop = 0; highlight([]); };
byId("programs").onchange = ({ target }) => {
  Object.assign(state, { program: target.selectedIndex, kernel: null });
  showProgram();
};
fill("programs", data.programs.map(({ title }, n) => element("option", "", `${n + 1}. ${title}`)));
byId("programs").hidden = data.programs.length < 2;
byId("title").textContent = data.title;
document.title = `${data.title} · oarlock`;

// A link such as page.html#stage=3&kernel=7 opens on that pass and that kernel.
const link = new URLSearchParams(location.hash.slice(1)), asked = (name) => Number(link.get(name) ?? NaN);
if (program().stages[asked("stage")]) state.stage = asked("stage");
if (program().kernels[asked("kernel")]) {
  Object.assign(state, { kernel: asked("kernel"), place: program().kernels[asked("kernel")].place });
}
showProgram();
