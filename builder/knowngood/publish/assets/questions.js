// The three questions at the top of a site. Each answer names cells that have run, and has its own link.

const QUESTIONS = { install: ["need", "with"], since: ["since"], upgrade: ["from", "to"] };

const isLibrary = (axis) => isPackage(axis) && !["torch", "torchvision"].includes(axis);
const librariesOf = (cell) => Object.keys(data.axes).filter((axis) => isLibrary(axis) && cell.versions[axis] !== "none");
const rankOn = (axis, cell) => data.axes[axis].indexOf(cell.versions[axis]);
/** A sort order: by each of these versions in turn, the newest first, and then the fewest libraries. */
const newestBy = (...axes) => (a, b) =>
  axes.map((axis) => rankOn(axis, b) - rankOn(axis, a)).find(Boolean) ?? librariesOf(a).length - librariesOf(b).length;
/** What was only found somewhere cannot be had. */
const ownCells = () => data.cells.filter((cell) => cell.subject !== "found");
const hasRun = (cell) => works(cell.status) || fails(cell.status);
const versionsWhere = (axis, cells) => data.axes[axis].filter((each) => cells.some((cell) => cell.versions[axis] === each));
const stackOf = (cell, first) =>
  [...new Set([first, "torch", ...librariesOf(cell), "python"])].map((axis) => versionName(axis, cell.versions[axis]));

/** Fills the menus, and says whether the table has enough to be asked. */
function fillQuestions() {
  const tested = ownCells().filter(hasRun);
  const torches = versionsWhere("torch", tested).reverse();
  const libraries = [...new Set(tested.flatMap(librariesOf))].sort();
  const changing = new Set(readingsOf(project, tested, {}).filter((each) => each.spans.length > 1).map((each) => each.check));
  const differs = (name) =>
    changing.has(name) || new Set(tested.map((cell) => cell.outcomes.get(name)?.get(CPU)?.status).filter(Boolean)).size > 1;
  const checks = groupBy(Object.keys(data.checks).filter((name) => tested.some((cell) => cell.outcomes.has(name))).sort(), differs);
  const group = (text, names) => (names ? h("optgroup", { label: text }, names.map((name) => option(name))) : "");
  byId("ask-need").append(option("", "Choose"), option("torch", "torch alone"), ...libraries.map((name) => option(name)));
  byId("ask-gpu").append(...[...byId("gpu").children].map((each) => each.cloneNode(true)));
  byId("ask-since").append(
    option("", "Choose"),
    group("Differs between versions", checks.get(true)),
    group("The same wherever it ran", checks.get(false)),
  );
  for (const key of ["with", "from", "to"]) {
    byId(`ask-${key}`).append(option("", key === "with" ? "Any" : "Choose"), ...torches.map((each) => option(each)));
  }
  return torches.length > 1;
}

/** The state in which only this question is asked. */
function asking(question, state, menus) {
  const others = Object.entries(QUESTIONS).flatMap(([name, keys]) => (name === question ? [] : keys));
  const next = { ...state, ...Object.fromEntries(others.map((key) => [key, ""])), ...menus };
  return question === "install" && (menus.gpu || menus.with) ? { ...next, need: next.need || "torch" } : next;
}

function drawQuestions(state) {
  for (const key of Object.values(QUESTIONS).flat()) showIn(byId(`ask-${key}`), state[key]);
  showIn(byId("ask-gpu"), state.gpuOption);
  const [question, answer] =
    state.need ? ["install", whatToInstall]
    : state.since ? ["since", fromWhichRelease]
    : state.from && state.to ? ["upgrade", whatChanges]
    : [];
  for (const form of document.querySelectorAll("[data-question]")) {
    form.classList.toggle("asked", form.dataset.question === question);
    if (form.dataset.question === question && form.nextElementSibling !== byId("answer")) form.after(byId("answer"));
  }
  byId("answer").hidden = !answer;
  byId("answer").replaceChildren(answer ? h("div", {}, answer(state), linkToAnswer()) : "");
}

const linkToAnswer = () => h("small", {}, "The address of this page is a link to this answer.");
const notTested = (text) => h("p", {}, pill("not-run"), ` ${text}`);

function whatToInstall(state) {
  const { need, sm, gpuName: gpu } = state;
  if (!Object.hasOwn(data.axes, need)) return notTested(`No combination here has ${need}.`);
  const having = ownCells().filter((cell) => cell.versions[need] !== "none");
  const asked = having.filter((cell) => !state.with || cell.versions.torch === state.with);
  const isProven = (cell) => Boolean(sm) && hasRunOn(cell, sm) && works(view(cell, { sm }).status);
  const canBeBuilt = (cell) => lookUp(cell.limits.cudas, sm) && !hasRunOn(cell, sm);
  const suits = (cell) => (sm ? isProven(cell) || (worksOnCpu(cell) && canBeBuilt(cell)) : works(cell.status));
  const [best] = asked.filter(suits).sort((a, b) => isProven(b) - isProven(a) || newestBy(need, "torch")(a, b));
  const others = versionsWhere("torch", having.filter(suits)).filter((each) => each !== best?.versions.torch).reverse();
  const link = (torch) => h("li", {}, h("a", { href: address({ ...state, with: torch }) }, torch));
  const elsewhere = need !== "torch" || !best;
  const ofOthers = elsewhere && others.length > 0 &&
    h("ul", { class: "releases" }, h("li", {}, `${best ? "It also passes" : "It passes"} with torch`), others.map(link));
  if (best) {
    const sameTorch = asked.filter((cell) => cell.versions.torch === best.versions.torch);
    return [offer(best, need, state, isProven(best)), firstToFail(best, need, sameTorch, state), ofOthers];
  }
  const what = state.with && need !== "torch" ? `${need} with torch ${state.with}` : `${need} ${state.with}`.trim();
  if (sm && asked.some(worksOnCpu)) {
    return [h("p", {}, h("b", {}, `No tested version of ${what} is known to have a build that works on ${gpu}.`)), ofOthers];
  }
  if (!asked.length) return [notTested(`No combination here has ${what}.`), ofOthers];
  return [h("p", {}, h("b", {}, `No combination of ${what} has passed.`)), cellList(asked.map((cell) => view(cell, {})), state), ofOthers];
}

/** The oldest later version of the package that does not work with the same torch. */
function firstToFail(best, axis, cells, state) {
  const isOut = (cell) => fails(cell.status) || !isPossible(cell);
  const later = cells.filter((cell) => rankOn(axis, cell) > rankOn(axis, best) && isOut(cell));
  const cell = later.sort(newestBy(axis)).at(-1);
  if (!cell) return null;
  const name = cellLink(cell.id, state, versionName(axis, cell.versions[axis]));
  const how = isPossible(cell) ? "that was tried and fails with this torch" : "that is ruled out for this torch. It was not run";
  return h("p", {}, pill(cell.status), " ", name, ` is the first later version ${how}.`, h("small", {}, cell.why));
}

/** The cell, how far it is proven, and the command that gets it. `axis` is named first. */
function offer(cell, axis, state, isProven) {
  const more = detailsOf(cell);
  const { sm, gpuName: gpu } = state;
  const [first, ...rest] = stackOf(cell, axis);
  const passed = data.levels.filter((level) => works(levelStatus(cell, level, sm)))
    .map((level) => (isSimulated(cell, level, sm) ? `${level} (simulated)` : level));
  const gpus = new Set(more.evidence.filter((run) => run.status === "passed" && run.sm && (!sm || run.sm === sm)).map(gpuName));
  const status = isProven ? "passed" : sm ? viewAt(cell, CPU).status : cell.status;
  const lacking = failedOptional([cell.outcomes], [CPU, sm], data);
  const head = [
    h("h3", {}, cellLink(cell.id, state, `${first}, with ${listed(rest)}`)),
    h("p", { class: "pills" }, pill(status), sm && !isProven && pill("not-run", `Not proven on ${gpu}`)),
    h("p", {}, `It passed at ${listed(passed)}.`, gpus.size > 0 && ` The GPU evidence is from ${listed([...gpus])}.`,
      lacking.length > 0 && ` These optional checks failed: ${lacking.join(", ")}.`),
  ];
  if (!sm || isProven) {
    const limit = cell.cpuOps && h("p", { class: "notice" }, `Note: ${cell.cpuOps}. Choose a GPU for a build with CUDA ops.`);
    return [head, limit, bestWay(cell, more, status, isProven ? { sm } : {})];
  }
  const [, ...body] = proveOnGpu(cell, more, state) ?? block(more, null, state);
  return [head, body];
}

function fromWhichRelease(state) {
  const name = state.since;
  if (!Object.hasOwn(data.checks, name)) return notTested(`No check here is called ${name}.`);
  const cells = ownCells().filter((cell) => cell.outcomes.has(name));
  const readings = readingsOf(project, cells, {}).filter((each) => each.check === name);
  const install = (members, axis, text) => {
    const [cell] = members.filter((each) => works(each.status)).sort((a, b) => rankOn(axis, a) - rankOn(axis, b) || newestBy()(a, b));
    return cell && [h("p", {}, text), offer(cell, axis, { ...state, sm: "" })];
  };
  if (readings.length) {
    const [{ axis, spans }] = readings;
    const cards = readings.map((each) => readingCard(each, state));
    return [cards, install(spans.at(-1).cells, axis, "The oldest that gives today's value:")];
  }
  const axis = bestAxis(name, cells, placesOf(data, {}), data);
  const statuses = (cell) => [...cell.outcomes.get(name).values()].map((each) => each.status);
  const lastBad = Math.max(-1, ...cells.filter((cell) => statuses(cell).includes("failed")).map((cell) => rankOn(axis, cell)));
  const good = cells.filter((cell) => statuses(cell).every((each) => each === "passed"));
  const since = good.filter((cell) => rankOn(axis, cell) > lastBad);
  const last = good.sort(newestBy(axis)).filter((cell) => works(cell.status)).slice(0, 1);
  return [
    checkCard(name, cells, data, state),
    install(since, axis, "The oldest that passes it, with no later one that fails:") || install(last, axis, "The newest that passes it:"),
  ];
}

/** The cell that stands for each torch is the one with the fewest libraries. */
function whatChanges(state) {
  const tested = ownCells().filter(hasRun).sort(newestBy());
  const plainOf = (torch) => tested.find((cell) => cell.versions.torch === torch);
  const [a, b] = [state.from, state.to].map(plainOf);
  if (!a || !b) return notTested(`Nothing here has run with torch ${a ? state.to : state.from}.`);
  if (a === b) return h("p", {}, "Choose two different releases.");
  const [low, high] = [a, b].map((cell) => rankOn("torch", cell)).sort((x, y) => x - y);
  const isOnTheWay = (cell) => rankOn("torch", cell) >= low && rankOn("torch", cell) <= high;
  const way = data.axes.torch.slice(low, high + 1).map(plainOf).filter(Boolean);
  const groups = [
    ["Values that change with no error", changedReadings(a, b, way, state)],
    ["Checks", changedChecks(a, b, way, state)],
    ["The build", changedBuild(a, b)],
    ["The newest library that passes", changedLibraries(a, b, tested, state)],
    ["Compared in detail", comparedOnTheWay(tested.filter(isOnTheWay), state)],
  ];
  const group = ([title, lines]) =>
    lines.length > 0 && h("div", { class: "group" }, h("h4", {}, title), h("ul", { class: "spans" }, lines));
  return [
    h("h3", {}, `From torch ${state.from} to ${state.to}`),
    h("small", {}, "Only what these tests saw, in ", cellLink(a.id, state), " and ", cellLink(b.id, state),
      ". For your own code, run ", h("code", {}, "knowngood compare"), "."),
    groups.map(group),
    h("div", { class: "group" }, works(b.status) ? offer(b, "torch", { ...state, sm: "" }) : cellList([view(b, {})], state)),
  ];
}

const changeLine = (name, before, after, ...remarks) =>
  h("li", {}, h("b", {}, name), h("span", {}, before, " → ", after, remarks.filter(Boolean).map((text) => h("small", {}, text))));
const checkLink = (name, state) => h("a", { href: address(asking("since", state, { since: name })) }, name);
const whenItChanged = (points) => `It ${howItChanged("torch", spansOf(points, "torch"))}.`;

function changedReadings(a, b, way, state) {
  return readingsOf(project, way, {}).flatMap(({ check, metric, points }) => {
    const [before, after] = [a, b].map((cell) => points.find((each) => each.cell === cell)?.value);
    if (before === undefined || after === undefined || before === after) return [];
    const { about } = data.checks[check];
    const when = whenItChanged(points);
    return changeLine(checkLink(check, state), `${metric} ${before}`, String(after), `${about && `${about}. `}${when}`);
  });
}

function changedChecks(a, b, way, state) {
  return Object.keys(data.checks).sort().flatMap((name) => {
    const [before, after] = [a, b].map((cell) => checkViewAt(cell, name, CPU));
    if (before.status === after.status || !before.levels || !after.levels) return [];
    const points = way.map((cell) => checkViewAt(cell, name, CPU)).filter((each) => each.levels)
      .map(({ cell, status }) => ({ cell, value: status }));
    const why = [before, after].find((each) => fails(each.status))?.why;
    return changeLine(checkLink(name, state), pill(before.status), pill(after.status), whenItChanged(points), why);
  });
}

function changedBuild(a, b) {
  const facts = (cell) => ({
    torchvision: detailsOf(cell).torchvision,
    CUDA: cell.versions.cuda,
    "Oldest driver": lookUp(data.drivers, cell.versions.cuda),
    "Python tested": cell.versions.python,
  });
  const [before, after] = [a, b].map(facts);
  const lines = Object.keys(before).filter((name) => before[name] && after[name] && before[name] !== after[name])
    .map((name) => changeLine(name, before[name], after[name]));
  const lacks = (cell, sm) => Boolean(barred(cell, sm)?.[1]);
  const gpus = (name, from, to) => {
    const codes = data.gpus.filter(({ sm }) => from.limits.native.includes(sm) && lacks(to, sm)).map(({ sm }) => smName(sm));
    return codes.length > 0 && h("li", {}, h("b", {}, name), h("span", {}, codes.join(", "), h("small", {}, "By the kernels in these two builds, which is no test.")));
  };
  return [...lines, gpus("GPUs lost", a, b), gpus("GPUs gained", b, a)].filter(Boolean);
}

function changedLibraries(a, b, tested, state) {
  const newest = (name, { versions: { torch } }) => {
    const tried = tested.filter((cell) => cell.versions.torch === torch && cell.versions[name] !== "none");
    const [cell] = tried.filter((each) => works(each.status)).sort(newestBy(name));
    const text = cell?.versions[name] ?? "none passes";
    return tried.length ? h("a", { href: address(asking("install", state, { need: name, with: torch })) }, text) : null;
  };
  return [...new Set(tested.flatMap(librariesOf))].sort().flatMap((name) => {
    const [before, after] = [a, b].map((cell) => newest(name, cell));
    return before || after ? changeLine(name, before ?? "not tested", after ?? "not tested") : [];
  });
}

function comparedOnTheWay(cells, state) {
  const ids = new Set(cells.map((cell) => cell.id));
  const stored = project.comparisons.filter((each) => each.changed.torch && ids.has(each.baseline) && ids.has(each.candidate));
  return stored.map(({ title, changed, explanations, baseline, candidate }) => {
    const href = address({ ...state, a: baseline, b: candidate });
    const link = h("a", { href, click: () => setTimeout(() => byId("compared-title").scrollIntoView()) }, title);
    return changeLine(link, ...changed.torch, ...explanations);
  });
}
