// The URL's fragment is the whole state: #gpu=8.0&python=3.10&mmcv=2.1.0&level=gpu&cell=...

const FILTERS = ["gpu", "python", "mmcv", "level"];
const byId = (id) => document.getElementById(id);
const readJson = (id) => JSON.parse(byId(id).textContent);

const data = readJson("overview");
for (const cell of data.cells) cell.verdicts = data.verdicts[cell.verdicts];
const panel = byId("panel");
let details, views, drawn;

function readState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const state = Object.fromEntries([...FILTERS, "torch", "cuda", "cell"].map((key) => [key, parameters.get(key) ?? ""]));
  return { ...state, gpu: capability(state.gpu) };
}

const filtersOf = (state) => Object.fromEntries(FILTERS.map((key) => [key, state[key]]));
const shortName = (name) => name.replace(/^(NVIDIA |GeForce |Tesla )+/i, "");

/** The compute capability for 8.0, sm_80 or A100. Other text is returned as it is, and matches no evidence. */
function capability(text) {
  const same = (name) => shortName(name).toLowerCase() === shortName(text).toLowerCase();
  return data.gpus.find((gpu) => [smName(gpu.sm), ...gpu.names, ...gpu.cards].some(same))?.sm ?? text;
}

function fillFilters() {
  const option = (value, text = value) => h("option", { value }, text);
  const gpuOption = ({ sm, names, cards }) => {
    const all = [...new Set((names.length ? names : cards).map(shortName))];
    return option(sm, `${smName(sm)}: ${all.slice(0, 4).join(", ")}${all.length > 4 ? ", …" : ""}`);
  };
  const gpuGroup = (name, tested) => {
    const gpus = data.gpus.filter((gpu) => gpu.tested === tested);
    return gpus.length ? [h("optgroup", { label: name }, gpus.map(gpuOption))] : [];
  };
  byId("gpu").append(option("", "Any"), ...gpuGroup("With evidence", true), ...gpuGroup("No evidence", false));
  for (const [key, values] of Object.entries({ python: data.python, mmcv: data.mmcv, level: data.levels })) {
    byId(key).append(option("", "Any"), ...values.map((value) => option(value)));
  }
}

function notice({ gpu, level }) {
  if (!views.length) return "No combination matches these filters.";
  const tested = data.gpus.filter((each) => each.tested).map((each) => each.sm);
  if (gpu && !tested.includes(gpu)) return `Nothing here has run on ${/^\d+\.\d$/.test(gpu) ? smName(gpu) : gpu}.`;
  if (level && !isGpuLevel(level)) return "A CPU level says nothing about any GPU.";
  if (gpu) return `Only runs on ${smName(gpu)} count as a pass.`;
  if (!tested.length) return "Nothing here has run on a GPU.";
  return `GPU evidence is from ${tested.map(smName).join(", ")}. Choose your GPU to see what holds for it.`;
}

function drawPage(filters) {
  for (const [key, value] of Object.entries(filters)) {
    const field = byId(key);
    if (![...field.options].some((option) => option.value === value)) field.append(h("option", { value }, value));
    field.value = value;
  }
  byId("clear").hidden = !Object.values(filters).some(Boolean);
  views = select(data.cells, filters);
  const counts = new Map(tally(views));
  const total = (status) => (counts.has(status) ? [h("li", {}, pill(status, counted(status, counts.get(status))))] : []);
  byId("tally").replaceChildren(...Object.keys(STATUSES).flatMap(total));
  byId("notice").textContent = notice(filters);
  byId("grid").replaceChildren(views.length ? grid(views, data, filters) : "");
  byId("cells").replaceChildren(...cellList(views, filters));
  byId("cells").parentElement.hidden = !views.length;
}

function drawPanel(state) {
  const members = views.filter(({ cell }) => cell.torch === state.torch && cell.cuda === state.cuda);
  members.sort((a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status));
  const squareName = `torch ${state.torch} · ${cudaName(state.cuda)}`;
  let title = squareName;
  let body = cellList(members, state);
  if (state.cell) {
    const cell = data.cells.find((each) => each.id === state.cell);
    details ??= readJson("details");
    title = h("code", {}, state.cell);
    body = cell ? cellBody(cell, details, data, state) : h("p", {}, "This table has no such cell.");
  } else if (!members.length) {
    return panel.close();
  }
  const back = state.cell && members.length > 0 && h("a", { href: address({ ...state, cell: "" }) }, `← ${squareName}`);
  const heading = h("h2", { id: "panel-title", tabindex: -1 }, title);
  const close = h("button", { type: "button", click: () => panel.close() }, "Close");
  panel.replaceChildren(h("header", {}, h("div", {}, back, heading), close), h("div", { class: "body" }, body));
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  heading.focus();
}

function draw() {
  const state = readState();
  const filters = filtersOf(state);
  // Opening a cell leaves the grid alone, so that focus can return to its square.
  if (address(filters) !== drawn) drawPage(filters);
  drawn = address(filters);
  drawPanel(state);
}

function go(state) {
  if (address(state) === address(readState())) return;
  // Unlike a link to an empty fragment, this does not scroll to the top.
  history.pushState(null, "", address(state) === "#" ? location.href.split("#")[0] : address(state));
  draw();
}

fillFilters();
byId("legend").append(
  ...Object.entries(STATUSES).map(([status, [, meaning]]) => h("div", {}, h("dt", {}, pill(status)), h("dd", {}, meaning))),
);
byId("filters").addEventListener("change", () => go(Object.fromEntries(FILTERS.map((key) => [key, byId(key).value]))));
byId("clear").addEventListener("click", () => {
  go({});
  byId("gpu").focus();
});
panel.addEventListener("close", () => panel.open || go(filtersOf(readState())));
panel.addEventListener("mousedown", (event) => {
  if (event.target !== panel || event.clientX >= panel.getBoundingClientRect().left) return;
  event.preventDefault();
  panel.close();
});
addEventListener("hashchange", draw);
draw();
