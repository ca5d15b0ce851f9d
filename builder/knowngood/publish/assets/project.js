// What the project's own checks found: its bounds, the tests that differ between cells, and its training.

const FIRST_TESTS = 5;
const FIRST_GROUPS = 6;

const capital = (text) => text[0].toUpperCase() + text.slice(1);
const isOnChosenGpu = ({ sm }, state) => !state.sm || !sm || sm === state.sm;

/** The cards for the search. `cells` are those that it leaves. */
function projectFindings({ bounds, grids, training }, cells, state) {
  const ids = new Map(cells.map((cell, at) => [cell.id, at]));
  const runs = training.filter((run) => ids.has(run.cell) && isOnChosenGpu(run, state) && !isReading(run));
  runs.sort((a, b) => ids.get(a.cell) - ids.get(b.cell));
  return [
    bounds.length > 0 && !state.q && !state.sm && boundsCard(bounds),
    ...grids.filter((each) => isOnChosenGpu(each, state)).map((each) => testsCard(each, state)),
    ...[...groupBy(runs, (run) => run.title)].map(([title, members]) => trainingCard(title, members, state)),
  ].filter(Boolean);
}

function boundsCard(bounds) {
  const line = ({ finding, is_false: isFalse }) =>
    h("p", { class: "bound" }, isFalse && pill("failed", "Too wide"), `${capital(finding)}.`);
  return h("article", { class: "card finding" }, h("h3", {}, "Declared and proven versions"), bounds.map(line));
}

function testList(tests) {
  const list = h("ul", { class: "tests" });
  const line = (test) => h("li", {}, h("code", {}, test.split(/(?<=::)/).map((part) => [part, h("wbr")])));
  const first = tests.length > FIRST_TESTS + 1 ? FIRST_TESTS : tests.length;
  return [list, paged(list, tests, line, first)];
}

/** Null if the search has words, and neither the check nor any of its listed tests has them. */
function testsCard({ title, summary, level, cells, labels, groups }, state) {
  const { words } = state.query;
  const matches = (text) => words.every((word) => hasWord(plain(text), word));
  const isWhole = matches(title);
  const shown = groups.map((group) => ({ ...group, tests: isWhole ? group.tests : group.tests.filter(matches) }))
    .filter((group) => group.tests.length);
  if (!isWhole && !shown.length) return null;

  const box = (outcome, at) => {
    const status = outcome === "missing" ? "not-run" : passOn(level, outcome);
    return h(
      "a",
      { class: "box", href: address({ ...state, cell: cells[at] }), "data-status": status },
      h("b", {}, labels[at], " "),
      h("span", {}, icon(status), outcome === "missing" ? "Missing" : label(status)),
    );
  };
  const draw = ({ finding, outcomes, tests }) =>
    h(
      "div",
      { class: "group" },
      h("h4", {}, capital(finding)),
      h("small", {}, plural(tests.length, "test")),
      roving(h("div", { class: "strip" }, outcomes.map(box))),
      testList(tests),
    );
  const list = h("div");
  return h(
    "article",
    { class: "card finding", "data-tests": title },
    h("h3", {}, title),
    h("small", {}, `${summary}.`),
    list,
    paged(list, shown, draw, FIRST_GROUPS),
  );
}

/** A chart for each quantity, with a line for each run that has it. A run keeps its kind of line in all. */
function runCharts(runs) {
  const names = new Set(runs.flatMap((run) => run.curves.map(([name]) => name)));
  const draw = (name) => {
    const series = runs.map((run) => ({ label: run.cell, values: new Map(run.curves).get(name) ?? [] }));
    return chart(name, name === "loss" ? "step" : "reading", series);
  };
  return h("div", { class: "charts" }, [...names].map(draw));
}

const runSummary = ({ status, summary }) => h("small", {}, status !== "passed" && [pill(status), " "], summary);

function trainingCard(title, runs, state) {
  const shown = runs.slice(0, MOST_SERIES);
  const key = (run, at) => h("li", {}, seriesKey(at), h("div", {}, cellLink(run.cell, state), runSummary(run)));
  const more = runs.length - shown.length;
  return h(
    "article",
    { class: "card finding", "data-training": title },
    h("h3", {}, title),
    h("ul", { class: "key" }, shown.map(key)),
    more > 0 && h("small", {}, `And ${plural(more, "more combination")}. Search for a version, or open one for its own.`),
    runCharts(shown),
  );
}

function cellTraining({ id }, { training }) {
  const draw = (run) => h("div", { class: "run" }, h("b", {}, run.title), runSummary(run), !isReading(run) && runCharts([run]));
  const runs = training.filter((run) => run.cell === id);
  return runs.length > 0 && section(runs.every(isReading) ? "Values" : "Training", runs.map(draw));
}

function cellTests({ id }, { grids }) {
  return grids.map(({ title, cells, groups }) => {
    const at = cells.indexOf(id);
    const failed = groups.flatMap(({ outcomes, tests }) => (outcomes[at] === "failed" ? tests : []));
    return failed.length > 0 && section(`${plural(failed.length, "failed test")} of ${title}`, testList(failed));
  });
}
