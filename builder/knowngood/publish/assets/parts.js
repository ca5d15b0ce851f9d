// Pieces that the grid and the panel share. Data is never parsed as HTML: it becomes text nodes and attributes.

const PAGE_SIZE = 50;

function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

function icon(status) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, use] = [make("svg"), make("use")];
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  use.setAttribute("href", `#icon-${status}`);
  svg.append(use);
  return svg;
}

const label = (status) => STATUSES[status][0];
const counted = (status, count) =>
  `${count.toLocaleString("en")} ${label(status).replace(/^[A-Z](?=[a-z])/, (letter) => letter.toLowerCase())}`;
const smName = (sm) => `sm_${sm.replace(".", "")}`;
const cudaName = (cuda) => ({ cpu: "CPU", default: "Default CUDA" })[cuda] ?? `CUDA ${cuda}`;
const pill = (status, text = label(status)) => h("span", { class: "pill", "data-status": status }, icon(status), text);
const spoken = (text) => h("span", { class: "spoken" }, text);

function levelChips(cell, gpu) {
  const chip = (level) => {
    const status = levelStatus(cell, level, gpu);
    const name = level + (status === "passed" && isSimulated(cell, level, gpu) ? " (simulated)" : "");
    const attributes = { class: "chip", "data-status": status, title: `${level}: ${label(status)}` };
    return h("span", attributes, icon(status), name, spoken(`: ${label(status)}. `));
  };
  return cell.status !== "impossible" && h("span", { class: "chips" }, Object.keys(onGpu(cell).levels).map(chip));
}

/** One line for each cell, a page at a time. */
function cellList(views, state) {
  const line = (view) => {
    const { cell, status } = view;
    const remarks = [status === cell.status && cell.why, ...caveats([view], state)].filter(Boolean);
    const link = h(
      "a",
      { class: "line", href: address({ ...state, cell: cell.id }), "data-cell": cell.id },
      pill(status),
      h("span", { class: "what" }, h("code", {}, cell.id), remarks.map((text) => h("small", {}, text))),
      levelChips(cell, state.gpu),
    );
    return h("li", {}, link);
  };
  const list = h("ul", { class: "lines" });
  const more = h("button", { type: "button", class: "more", click: () => grow()[0].firstChild.focus() });
  const grow = () => {
    const lines = views.slice(list.childElementCount, list.childElementCount + PAGE_SIZE).map(line);
    list.append(...lines);
    const left = views.length - list.childElementCount;
    more.textContent = `Show more (${left.toLocaleString("en")} left)`;
    more.hidden = !left;
    return lines;
  };
  grow();
  return [list, more];
}

/** The fragment that stands for a state of the page. */
function address(state) {
  return `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
}
