// Pieces that all parts of the page share. Data is never parsed as HTML: it becomes text nodes and attributes.

const PAGE_SIZE = 50;
const PAGE_KEYS = ["q", "gpu", "python", "mmcv", "level", "rows", "columns", "a", "b", "need", "with", "since", "from", "to"];
const PANEL_KEYS = ["where", "check", "on", "cell"];

const h = (tag, ...rest) => filled(document.createElement(tag), ...rest);
const svg = (tag, ...rest) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);

function filled(element, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const icon = (status) => svg("svg", { class: "icon", "aria-hidden": "true" }, svg("use", { href: `#icon-${status}` }));
const label = (status) => STATUSES[status][0];
const counted = (status, count) =>
  `${count.toLocaleString("en")} ${label(status).replace(/^[A-Z](?=[a-z])/, (letter) => letter.toLowerCase())}`;
const smName = (sm) => `sm_${sm.replace(".", "")}`;
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const axisName = (axis) => lookUp({ cuda: "CUDA", python: "Python" }, axis, axis);
const versionName = (axis, version) =>
  lookUp({ none: `no ${axis}`, cpu: "CPU build", default: "default CUDA" }, version, `${axisName(axis)} ${version}`);
const levelMark = (cell, level, status, sm) =>
  status === "not-run" && isGpuLevel(level) && barred(cell, sm) ? "cannot" : passOn(level, status);
const isPossible = (cell) => cell.status !== "impossible";
const passOn = (level, status) => (status === "passed" && !isGpuLevel(level) ? "cpu-pass" : status);
const varyingAxes = (cells, data) =>
  Object.keys(data.axes).filter((axis) => cells.some((cell) => cell.versions[axis] !== cells[0].versions[axis]));
const pill = (status, text = label(status)) => h("span", { class: "pill", "data-status": status }, icon(status), text);
const option = (value, text = value) => h("option", { value }, text);
const spoken = (text) => h("span", { class: "spoken" }, text);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** A value from the URL that the menu lacks is added to it. */
function showIn(menu, value) {
  if (![...menu.options].some((each) => each.value === value)) menu.append(option(value));
  menu.value = value;
}

/** Makes the links in an element one stop for Tab, between which the arrow keys move. */
function roving(element) {
  const links = [...element.querySelectorAll("a")];
  const stopAt = (target) => links.forEach((link) => (link.tabIndex = link === target ? 0 : -1));
  stopAt(links[0]);
  element.addEventListener("focusin", ({ target }) => stopAt(target));
  element.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const next = step[1] ? links[links.indexOf(event.target) + step[1]] : nearestLink(links, event.target, step[0]);
    next?.focus();
  });
  return element;
}

/** The link in the next line above (-1) or below (1) that is most in line with this one. */
function nearestLink(links, link, direction) {
  const from = link.getBoundingClientRect();
  const costs = links.flatMap((other) => {
    const to = other.getBoundingClientRect();
    const ahead = (to.top - from.top) * direction;
    return ahead > 1 ? [{ other, cost: ahead * 1000 + Math.abs(to.left - from.left) }] : [];
  });
  return costs.sort((a, b) => a.cost - b.cost)[0]?.other;
}

function levelChips(cell, sm) {
  const chip = (level) => {
    const status = levelMark(cell, level, levelStatus(cell, level, sm), sm);
    const name = level + (works(status) && isSimulated(cell, level, sm) ? " (simulated)" : "");
    const attributes = { class: "chip", "data-status": status, title: `${level}: ${label(status)}` };
    return h("span", attributes, icon(status), name, spoken(`: ${label(status)}. `));
  };
  return cell.status !== "impossible" && h("span", { class: "chips" }, Object.keys(onGpu(cell).levels).map(chip));
}

/** One line for each cell, a page at a time. */
function cellList(views, state) {
  const line = (each) => {
    const { cell, status, why, levels } = each;
    const remarks = [levels && `at ${levels.join(", ")}`, why, ...caveats([each], state)].filter(Boolean);
    const link = h(
      "a",
      { class: "line", href: address({ ...state, cell: cell.id }), "data-cell": cell.id },
      pill(status),
      h("span", { class: "what" }, h("code", {}, cell.id), remarks.map((text) => h("small", {}, text))),
      !state.check && levelChips(cell, state.sm),
    );
    return h("li", {}, link);
  };
  const list = h("ul", { class: "lines" });
  return [list, paged(list, views, line)];
}

/** Fills the list with the first items, and gives the button that adds more. */
function paged(list, items, draw, first = PAGE_SIZE) {
  const more = h("button", { type: "button", class: "more", click: () => showMore() });
  const grow = (count) => {
    const added = items.slice(list.childElementCount, list.childElementCount + count).map(draw);
    list.append(...added);
    const left = items.length - list.childElementCount;
    more.textContent = `Show more (${left.toLocaleString("en")} left)`;
    more.hidden = !left;
    return added;
  };
  const showMore = () => {
    const [next] = grow(PAGE_SIZE);
    const target = next.querySelector("a") ?? filled(next, { tabindex: -1 });
    target.focus();
  };
  grow(first);
  return more;
}

/** The fragment that stands for a state of the page. */
function address(state) {
  const keys = [...PAGE_KEYS, ...PANEL_KEYS].filter((key) => state[key]);
  return `#${new URLSearchParams(keys.map((key) => [key, state[key]]))}`;
}
