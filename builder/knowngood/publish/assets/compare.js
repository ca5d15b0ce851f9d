// Two cells side by side, and a check's time and memory over the versions of a package.

const LINE_STATUS = { differs: ["failed", "Differs"], same: ["passed", "Same"], undecided: ["not-run", "Undecided"] };
const FIRST_CHANGES = 8;

/** The cards of the section. `choose` takes the ids of two cells. */
function comparisonFindings({ comparisons, training }, cells, state, choose) {
  const ids = new Set(cells.map((cell) => cell.id));
  const stored = comparisons.filter((each) => isOnChosenGpu(each, state));
  const runs = training.filter((run) => isOnChosenGpu(run, state) && run.curves.length && !isReading(run));
  const known = new Set([...stored.flatMap((each) => [each.baseline, each.candidate]), ...runs.map((run) => run.cell)]);
  const offered = [...ids].filter((id) => known.has(id));
  const listed = stored.filter((each) => ids.has(each.baseline) || ids.has(each.candidate));
  if (!listed.length && offered.length < 2) return [];
  const differs = (each) => each.lines.some(([status]) => status === "differs");
  const first = listed.find(differs) ?? listed[0] ?? { baseline: offered.at(-1), candidate: offered[0] };
  const pair = [known.has(state.a) ? state.a : first.baseline, known.has(state.b) ? state.b : first.candidate];
  // Until someone chooses, the curves of cells that were never compared would repeat those of the training cards.
  const card = pairCard(pair, [...new Set([...offered, ...pair])], stored, state.a ? runs : [], choose);
  return [card, ...trendCards(listed, state)];
}

function pairCard(pair, offered, stored, runs, choose) {
  const menu = (text, at) => {
    const change = ({ target }) => {
      choose(...pair.map((id, index) => (index === at ? target.value : id)));
      document.getElementById(target.id).focus();
    };
    const options = offered.map((id) => h("option", { value: id, selected: id === pair[at] }, id));
    const id = `compare-${"ab"[at]}`;
    return h("div", {}, h("label", { for: id }, seriesKey(at), text), h("select", { id, change }, options));
  };
  const between = (a, b) => stored.filter((each) => each.baseline === a && each.candidate === b);
  const found = between(...pair);
  const [a, b] = pair;
  const reverse = !found.length && between(b, a).length > 0 &&
    h("button", { type: "button", class: "more", click: () => choose(b, a) }, "Show the comparison of B with A");
  const overlay = !stored.length && !runs.length &&
    h("button", { type: "button", class: "more", click: () => choose(a, b) }, "Overlay the curves of their own tests");
  return h(
    "article",
    { class: "card finding", "data-pair": pair.join(" ") },
    h("div", { class: "pair" }, menu("A, the baseline", 0), menu("B, the candidate", 1)),
    found.length ? [changedPackages(found[0].changed), found.map(comparedCheck)] : [notCompared(pair, runs), reverse || overlay],
  );
}

function changedPackages(changed) {
  const rank = ([name, versions]) => 2 * name.startsWith("nvidia-") + versions.includes(null);
  const entries = Object.entries(changed).sort((a, b) => rank(a) - rank(b));
  if (!entries.length) return h("small", {}, "They hold the same packages.");
  const list = h("ul", { class: "changes", "aria-label": "Packages that differ" });
  const line = ([name, [before, after]]) => h("li", {}, h("b", {}, name), ` ${before ?? "none"} → ${after ?? "none"}`);
  return [list, paged(list, entries, line, FIRST_CHANGES)];
}

function comparedCheck({ title, date, lines, explanations, curves }) {
  const line = ([status, kind, name, before, after, remark]) =>
    h(
      "li",
      {},
      pill(...LINE_STATUS[status]),
      h("span", {}, h("b", {}, capital(kind)), name && `: ${name}`),
      h("span", {}, before && (before === after ? before : `${before} → ${after}`), remark && h("small", {}, remark)),
    );
  const draw = ([name, before, after, partsAt]) =>
    chart(name, name === "loss" ? "step" : "reading", [{ label: "A", values: before }, { label: "B", values: after }], partsAt);
  return h(
    "div",
    { class: "group", "data-compared": title },
    h("h3", {}, title),
    h("small", {}, `Compared on ${date}, on one machine and with the same seeds.`),
    h("ul", { class: "differences" }, lines.map(line)),
    explanations.map((text) => h("p", {}, text)),
    h("div", { class: "charts" }, curves.map(draw)),
  );
}

/** The curves of the cells' ordinary tests, which had no common seed and so can show no step of parting. */
function notCompared(pair, runs) {
  const both = [...groupBy(runs, (run) => run.title)]
    .map(([title, members]) => [title, pair.map((id) => members.find((run) => run.cell === id))])
    .filter(([, members]) => members.every(Boolean));
  return [
    h("p", {}, "These two have not been compared. That takes ", h("code", {}, `knowngood compare ${pair.join(" ")}`), "."),
    both.map(([title, members]) =>
      h("div", { class: "group" }, h("h3", {}, title),
        h("small", {}, "From their own tests, which knowngood did not seed."), runCharts(members))),
  ];
}

/** A card for each check, baseline and machine, with the package in whose versions the candidates differ most. */
function trendCards(stored, state) {
  const measured = stored.filter((each) => each.measurements.length && Object.keys(each.changed).length);
  return [...groupBy(measured, (each) => JSON.stringify([each.title, each.baseline, each.host])).values()].map((group) => {
    const versionsOf = (name) => new Set(group.map((each) => each.changed[name]?.[1]).filter(Boolean)).size;
    const axes = Object.keys(data.axes).filter((name) => group.some((each) => each.changed[name]?.every(Boolean)));
    const [name] = axes.sort((a, b) => versionsOf(b) - versionsOf(a));
    return name && trendCard(name, group.filter((each) => each.changed[name]?.every(Boolean)), state);
  }).filter(Boolean);
}

function trendCard(name, group, state) {
  const [{ title, baseline, changed }] = group;
  const order = data.axes[name];
  const measures = groupBy(group.flatMap((each) => each.measurements.map((it) => ({ ...it, of: each }))), (it) => it.label);
  // The ratio of a few milliseconds or megabytes would look alarming, and mean nothing.
  const shown = [...measures].filter(([, members]) => members.some((each) => each.is_plotted));
  const draw = ([text, members]) => {
    const points = members.map(({ of, ratio, interval, amounts, verdict }) =>
      ({ version: of.changed[name][1], ratio, interval, amount: amounts[1], verdict }));
    points.push({ version: changed[name][0], ratio: 1, amount: members[0].amounts[0], verdict: "baseline" });
    return trendChart(capital(text), axisName(name), points.sort((a, b) => order.indexOf(a.version) - order.indexOf(b.version)));
  };
  return shown.length > 0 && h(
    "article",
    { class: "card finding", "data-trend": title },
    h("h3", {}, `${title}, by version of ${axisName(name)}`),
    h("small", {}, "As a multiple of ", cellLink(baseline, state), ", with the 99.9% interval. Other packages may differ too."),
    h("div", { class: "charts" }, shown.map(draw)),
  );
}
