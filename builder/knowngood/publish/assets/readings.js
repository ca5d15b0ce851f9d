// Checks that print single numbers and do not train: at which version each number changed.

const FIRST_SPANS = 8;

const isReading = ({ curves }) => curves.length > 0 && curves.every(([name, values]) => name !== "loss" && values.length === 1);

/** For each check, place and metric: the package whose versions it is shown by, and its spans. */
function readingsOf({ training }, cells, state) {
  const byId = new Map(cells.map((cell) => [cell.id, cell]));
  const runs = training.filter((run) =>
    isReading(run) && run.status === "passed" && byId.has(run.cell) && isOnChosenGpu(run, state));
  const points = runs.flatMap((run) => run.curves.map(([metric, [value]]) => ({ run, metric, value, cell: byId.get(run.cell) })));
  return [...groupBy(points, ({ run, metric }) => JSON.stringify([run.title, metric])).values()].map((members) => {
    const [{ run, metric }] = members;
    const axis = data.checks[run.check].packages.find((name) => Object.hasOwn(data.axes, name)) ?? "torch";
    return { check: run.check, title: run.title, metric, axis, points: members, spans: spansOf(members, axis) };
  });
}

/** The runs of tested versions that gave the same values, oldest first. Cells of one version may disagree. */
function spansOf(points, axis) {
  const groups = groupBy(points, ({ cell }) => cell.versions[axis]);
  const spans = [];
  for (const version of data.axes[axis].filter((each) => groups.has(each))) {
    const value = [...new Set(groups.get(version).map((each) => each.value))].sort((a, b) => a - b).join(" or ");
    if (spans.at(-1)?.value !== value) spans.push({ value, versions: [], cells: [] });
    spans.at(-1).versions.push(version);
    spans.at(-1).cells.push(...groups.get(version).map((each) => each.cell));
  }
  return spans;
}

/** Only for torch is it known that no release lies between two. */
const changedAt = (axis, before, after) =>
  axis === "torch" && !between(axis, before, after, data)
    ? `in torch ${after}`
    : `between ${versionName(axis, before)} and ${after}`;

/** The words that follow the name of what has these spans. */
function howItChanged(axis, spans) {
  const changes = spans.slice(1).map((span, at) => changedAt(axis, spans[at].versions.at(-1), span.versions[0]));
  if (!changes.length) return "is the same wherever it ran";
  return changes.length > 3 ? `changes ${changes.length} times` : `changed ${listed(changes)}`;
}

function readingCard({ check, title, metric, axis, spans }, state) {
  const line = ({ value, versions, cells }) => {
    const range = versions.length > 1 ? `${versions[0]} to ${versions.at(-1)}` : versions[0];
    const count = versions.length > 2 && ` (${versions.length} tested)`;
    return h("li", {}, h("b", {}, value), h("span", {}, cellLink(cells[0].id, state, `${axisName(axis)} ${range}`), count));
  };
  const list = h("ul", { class: "spans" });
  return h(
    "article",
    { class: "card finding", "data-reading": `${check} ${metric}` },
    h("h3", {}, title),
    data.checks[check].about && h("small", {}, `${data.checks[check].about}.`),
    h("p", {}, h("b", {}, h("code", {}, metric), ` ${howItChanged(axis, spans)}.`)),
    list,
    paged(list, spans, line, FIRST_SPANS),
  );
}

/** With words in the search, only the checks that have them. */
function readingFindings(project, { cells, checks }, state) {
  const readings = readingsOf(project, cells, state).filter(({ check }) => checks.includes(check));
  return readings.map((reading) => readingCard(reading, state));
}
