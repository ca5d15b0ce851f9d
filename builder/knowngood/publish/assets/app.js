// The URL's fragment is the whole state: #q=index_reduce&gpu=A100&level=gpu&cell=...

const byId = (id) => document.getElementById(id);
const readJson = (id) => JSON.parse(byId(id).textContent);
const MENUS = ["rows", "columns", "python", "mmcv", "level"];

const data = unpack(readJson("overview"));
const project = readJson("project");
const panel = byId("panel");
let details, found, views, drawn, drawnFindings, typing;

/** Gives each cell what the data holds only once, and each check the text by which it is found. */
function unpack(packed) {
  const texts = new Map(
    Object.entries(packed.checks).map(([name, { about, packages }]) => [name, ["torch", name, about, ...packages]]),
  );
  const outcomes = packed.outcomes.map(([name, place, status, levels, why]) => {
    texts.get(name).push(why);
    return { name, place, outcome: { status, levels, why } };
  });
  const sheets = packed.outcomeLists.map((numbers) => {
    const sheet = new Map();
    for (const { name, place, outcome } of numbers.map((number) => outcomes[number])) {
      sheet.set(name, (sheet.get(name) ?? new Map()).set(place, outcome));
    }
    return sheet;
  });
  for (const [name, parts] of texts) packed.checks[name].text = plain(parts.join(" "));
  for (const cell of packed.cells) {
    cell.verdicts = packed.verdicts[cell.verdicts];
    cell.limits = packed.limits[cell.limits];
    cell.outcomes = sheets[cell.outcomes];
  }
  const optionalChecks = [...texts.keys()].filter((name) => packed.checks[name].optional);
  return { ...packed, optionalChecks, gpusByKey: gpusByKey(packed.gpus) };
}

function readState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const state = Object.fromEntries([...PAGE_KEYS, ...PANEL_KEYS].map((key) => [key, parameters.get(key) ?? ""]));
  // The first release named a square by its torch and its CUDA.
  if (parameters.has("torch") && parameters.has("cuda")) {
    state.where ||= `torch=${parameters.get("torch")},cuda=${parameters.get("cuda")}`;
  }
  const query = parseQuery(state.q, data);
  // Text that names no GPU stands for itself, and matches no evidence.
  const { sm, name } = query.gpu ?? ((state.gpu && data.gpusByKey.get(gpuKey(state.gpu))) || { sm: state.gpu });
  const code = /^\d+\.\d$/.test(sm) ? smName(sm) : sm;
  const isCard = name && name !== code;
  return { ...state, query, sm, gpuName: isCard ? `${name} (${code})` : code, gpuOption: isCard ? name : sm };
}

const withoutPanel = (state) => ({ ...state, ...Object.fromEntries(PANEL_KEYS.map((key) => [key, ""])) });

function fillMenus() {
  const gpuGroup = ({ sm, tested, names, cards }) =>
    h(
      "optgroup",
      { label: smName(sm) + (tested ? ", with evidence" : "") },
      option(sm, `Any ${smName(sm)} GPU`),
      [...new Set([...names, ...cards].map(shortName))].map((name) => option(name)),
    );
  const testedFirst = [...data.gpus].reverse().sort((a, b) => b.tested - a.tested);
  byId("gpu").append(option("", "Any"), ...testedFirst.map(gpuGroup));
  const offered = { python: data.axes.python, mmcv: data.axes.mmcv ?? [], level: data.levels };
  for (const [key, values] of Object.entries(offered)) {
    byId(key).append(option("", "Any"), ...values.map((value) => option(value)));
    byId(key).parentElement.hidden = values.length < 2;
  }
  for (const key of ["rows", "columns"]) {
    const axes = varyingAxes(data.cells, data).map((axis) => option(axis, axisName(axis)));
    byId(key).append(option("", "Automatic"), ...axes);
  }
}

function fillLegend() {
  const entry = (mark, meaning) => h("div", {}, h("dt", {}, mark), h("dd", {}, meaning));
  byId("legend").append(
    ...Object.entries(STATUSES).map(([status, [, meaning]]) => entry(pill(status), meaning)),
    entry(gapMark(3), "This many versions lie between two boxes, and were not tested here."),
    entry(blank(), "No combination with both versions is listed, so nothing is known."),
    entry(h("small", {}, "2 of 3"), "Two of the three combinations that ran with this version passed."),
    entry(h("sup", {}, "1,2"), "The notes below the boxes, which give the reasons."),
    entry(h("small", {}, "Python ×3"), "The square's combinations have three versions of Python."),
    entry(shares([["failed", 1], ["passed", 3]]), "The share of each status among a square's combinations."),
  );
}

function notice(state) {
  const { sm, gpuName, q } = state;
  if (q && !found.cells.length && !byId("own").childElementCount) {
    return "Nothing here matches the search. What is not listed was not tested, and may work.";
  }
  const tested = data.gpus.filter((each) => each.tested).map((each) => each.sm);
  if (sm && !tested.includes(sm)) return `Nothing here has run on ${gpuName}.`;
  if (sm) return `For ${gpuName}, only runs on a GPU of its compute capability count as a pass.`;
  if (!tested.length) return "Nothing here has run on a GPU. Choose yours to see which builds cannot.";
  const names = listed(tested.map((each) => placeName(each, data, state)));
  return `GPU evidence is from ${names}. Choose your GPU to see what holds for it.`;
}

function fillSection(id, children) {
  byId(id).replaceChildren(...children);
  byId(id).closest("main > section").hidden = !children.length;
}

function drawFindings(state) {
  found = search(state.query, data);
  fillSection("own", projectFindings(project, found.cells, state));
  fillSection("readings", readingFindings(project, found, state));
  fillSection("compared", comparisonFindings(project, found.cells, state, (a, b) => go({ ...typed(), a, b })));
  fillSection("checks", checkFindings(found, data, state));
  fillSection("packages", packageFindings(found, data, state));
  // Someone who asks for a package or a version wants that first.
  const [first, second] = found.isAboutAxes && state.q.trim() ? ["packages", "checks"] : ["checks", "packages"];
  byId(second).parentElement.before(byId(first).parentElement);
  byId("notice").textContent = notice(state);
}

function drawCombinations(state) {
  const matches = (cell) =>
    ["python", "mmcv"].every((key) => !state[key] || (cell.versions[key] ?? "none") === state[key]);
  views = found.cells.filter(matches).map((cell) => view(cell, state));
  const counts = new Map(tally(views));
  const total = (status) =>
    (counts.has(status) ? [h("li", {}, pill(status, counted(status, counts.get(status))))] : []);
  byId("tally").replaceChildren(...Object.keys(STATUSES).flatMap(total));
  const isCpuLevel = state.level && !isGpuLevel(state.level);
  byId("scope").textContent =
    !views.length ? "No combination matches." : isCpuLevel ? "A CPU level says nothing about any GPU." : "";
  byId("grid").replaceChildren(views.length ? grid(views, data, state) : "");
  byId("grid").closest("main > section").hidden = !found.cells.length;
  fillSection("cells", views.length ? cellList(views, state) : []);
}

function drawForms(state) {
  if (byId("q").value !== state.q) byId("q").value = state.q;
  for (const key of ["gpu", ...MENUS]) showIn(byId(key), key === "gpu" ? state.gpuOption : state[key]);
  byId("clear").hidden = address(state) === "#";
}

/** The title and the cells of the square or the box that is open. */
function opened(state) {
  const pairs = state.where.split(",").map((pair) => pair.split("="))
    .filter(([axis]) => Object.hasOwn(data.axes, axis));
  if (!pairs.length) return { members: [] };
  const isIn = (cell) => pairs.every(([axis, version]) => cell.versions[axis] === version);
  const name = pairs.map(([axis, version]) => versionName(axis, version)).join(" · ");
  if (!state.on) return { name, members: views.filter((each) => isIn(each.cell)) };
  const [[axis]] = pairs;
  const cells = found.cells.filter((cell) => isIn(cell) && (!state.check || cell.outcomes.has(state.check)));
  const at = (cell) => {
    if (cell.status === "impossible") return view(cell, {});
    return state.check ? checkViewAt(cell, state.check, state.on, axis) : viewAt(cell, state.on, axis);
  };
  const check = state.check ? `${state.check}: ` : "";
  return { name: `${check}${name} on ${placeName(state.on, data, state)}`, members: cells.map(at) };
}

function drawPanel(state) {
  const { name, members } = opened(state);
  if (!state.cell && !members.length) return panel.close();
  members.sort((a, b) => WORST_FIRST.indexOf(a.status) - WORST_FIRST.indexOf(b.status));
  let [title, body] = [name, null];
  if (state.cell) {
    const cell = data.cells.find((each) => each.id === state.cell);
    title = h("code", {}, state.cell);
    body = cell ? cellBody(cell, project, data, state) : h("p", {}, "This table has no such cell.");
  }
  const back = state.cell && members.length > 0 && h("a", { href: address({ ...state, cell: "" }) }, `← ${name}`);
  const heading = h("h2", { id: "panel-title", tabindex: -1 }, title);
  const close = h("button", { type: "button", click: () => panel.close() }, "Close");
  const header = h("header", {}, h("div", {}, back, heading), close);
  panel.replaceChildren(header, h("div", { class: "body" }, body ?? cellList(members, state)));
  if (!panel.open) panel.showModal();
  panel.scrollTop = 0;
  heading.focus();
}

function draw() {
  const state = readState();
  const page = withoutPanel(state);
  // Opening a cell leaves the page alone, so that focus can return to its square.
  if (address(page) !== drawn) {
    drawForms(page);
    if (hasQuestions) drawQuestions(page);
    drawFindings(page);
    drawCombinations(page);
  }
  drawn = address(page);
  drawPanel(state);
}

function go(state, how = "pushState") {
  clearTimeout(typing);
  if (address(state) === address(readState())) return;
  // Unlike a link to an empty fragment, this does not scroll to the top.
  history[how](null, "", address(state) === "#" ? location.href.split("#")[0] : address(state));
  draw();
}

const typed = () => ({ ...withoutPanel(readState()), q: byId("q").value });
// Only the first letter makes an entry in the history, so that Back leaves the search in one step.
const submit = () => go(typed(), readState().q ? "replaceState" : "pushState");

/** A GPU in the search would win over the one that a menu has just chosen. */
function typedWithoutGpu() {
  const { gpu, rest } = parseQuery(byId("q").value, data);
  return { ...typed(), ...(gpu && { q: rest }) };
}

fillMenus();
fillLegend();
const hasQuestions = Boolean(byId("questions")) && fillQuestions();
if (hasQuestions) {
  byId("questions").hidden = false;
  byId("questions").addEventListener("change", ({ target }) => {
    const question = target.form?.dataset.question;
    if (!question) return;
    const key = target.id.replace("ask-", "");
    go(asking(question, key === "gpu" ? typedWithoutGpu() : typed(), { [key]: target.value }));
  });
}
byId("q").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(submit, 120);
});
byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  submit();
});
byId("gpu").addEventListener("change", () => go({ ...typedWithoutGpu(), gpu: byId("gpu").value }));
byId("filters").addEventListener("change", ({ target }) => go({ ...typed(), [target.id]: target.value }));
byId("clear").addEventListener("click", () => {
  go({});
  byId("q").focus();
});
for (const button of document.querySelectorAll("[data-jump]")) {
  button.addEventListener("click", () => {
    const title = byId(button.dataset.jump);
    title.scrollIntoView();
    title.focus();
  });
}
panel.addEventListener("close", () => panel.open || go(withoutPanel(readState())));
panel.addEventListener("mousedown", (event) => {
  if (event.target !== panel || event.clientX >= panel.getBoundingClientRect().left) return;
  event.preventDefault();
  panel.close();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || panel.open || event.target.matches("input, select")) return;
  event.preventDefault();
  byId("q").focus();
});
addEventListener("hashchange", () => {
  const before = byId("q").value;
  draw();
  // A link to a check is a search, whose answer is at the top.
  if (byId("q").value === before || panel.open) return;
  scrollTo(0, 0);
  byId("notice").focus();
});
draw();
