// The grid: a row for each torch, a column for each CUDA, and in each square the cells that share both.

function grid(views, data, state) {
  const squares = new Map();
  for (const view of views) {
    const key = `${view.cell.torch} ${view.cell.cuda}`;
    if (!squares.has(key)) squares.set(key, []);
    squares.get(key).push(view);
  }
  const inUse = (axis) => {
    const used = new Set(views.map((view) => view.cell[axis]));
    return data[axis].filter((version) => used.has(version));
  };
  const columns = inUse("cuda");
  const row = (torch) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, h("small", {}, "torch "), torch),
      columns.map((cuda) => {
        const members = squares.get(`${torch} ${cuda}`);
        return h("td", {}, members ? square(members, data, state) : h("span", { class: "gap" }, spoken("No cell")));
      }),
    );
  return h(
    "table",
    { keydown: moveByArrows },
    h("caption", { class: "spoken" }, "Verdicts by torch and CUDA. The arrow keys move between squares."),
    h("thead", {}, h("tr", {}, h("td"), columns.map((cuda) => h("th", { scope: "col" }, cudaName(cuda))))),
    h("tbody", {}, inUse("torch").map(row)),
  );
}

function square(views, data, state) {
  const { torch, cuda, id } = views[0].cell;
  const counts = tally(views);
  const possible = views.filter((view) => view.status !== "impossible");
  const target = views.length === 1 ? { cell: id } : { torch, cuda };
  const verdictLine = ([status, count]) =>
    h("b", { "data-status": status }, icon(status), views.length === 1 ? label(status) : counted(status, count), " ");
  const versions = versionsIn(possible.length ? possible : views, data);
  const remarks = [...versions, ...caveats(possible, state), reach(possible, data, state)];
  return h(
    "a",
    {
      class: "square",
      href: address({ ...state, ...target }),
      "data-status": counts[0][0],
      "data-column": cudaName(cuda),
    },
    spoken(`torch ${torch}, ${cudaName(cuda)}: `),
    counts.map(verdictLine),
    remarks.filter(Boolean).map((text) => h("small", {}, text, " ")),
    counts.length > 1 && shares(counts),
  );
}

function versionsIn(views, data) {
  const list = (axis, name) => {
    const used = data[axis].filter((version) => views.some((view) => view.cell[axis] === version));
    return used.length <= 2 && used.join() !== "none" && `${name} ${used.join(", ")}`;
  };
  return [list("python", "Python"), list("mmcv", "mmcv")];
}

/** The highest level at which every cell passed on real machines. */
function reach(views, data, { gpu, level }) {
  if (level || !views.length || !views.every((view) => works(view.status))) return null;
  const passed = (each) =>
    views.every(({ cell }) => levelStatus(cell, each, gpu) === "passed" && !isSimulated(cell, each, gpu));
  const highest = data.levels.findLast(passed);
  return highest && `passed at ${highest}`;
}

function shares(counts) {
  const part = ([status, count]) => {
    const element = h("i", { "data-status": status });
    element.style.flexGrow = count;
    return element;
  };
  return h("span", { class: "shares" }, counts.map(part));
}

function moveByArrows(event) {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  const from = event.target.closest("td");
  if (!step || !from || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  // The grid is sparse, so go to the nearest square in that direction, in line if there is one.
  let best = null;
  for (const link of event.currentTarget.querySelectorAll(".square")) {
    const to = link.parentElement;
    const [down, right] = [to.parentElement.rowIndex - from.parentElement.rowIndex, to.cellIndex - from.cellIndex];
    const ahead = down * step[0] + right * step[1];
    const aside = Math.abs(down * step[1] + right * step[0]);
    const cost = ahead + (aside && 1000 + aside);
    if (ahead > 0 && (!best || cost < best.cost)) best = { link, cost };
  }
  best?.link.focus();
}
