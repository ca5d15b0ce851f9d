// A line chart of one quantity in one or more runs. It fills its parent's width, and its text keeps its size.

const MOST_SERIES = 4;

const figure = (value) => (value === null || value === undefined ? "unknown" : String(Number(value.toPrecision(4))));
const seriesKey = (index) =>
  svg("svg", { "aria-hidden": "true" }, svg("line", { x1: 1, x2: "95%", y1: "50%", y2: "50%", "data-series": index }));

const rule = (top, text) => [
  svg("line", { x2: "100%", y1: top, y2: top }),
  svg("text", { x: -8, y: top, dy: "0.35em", "text-anchor": "end" }, text),
];

/** Round numbers at equal distances, from at or below `low` to at or above `high`. */
function ticks(low, high, leastStep = 0) {
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(leastStep, [1, 2, 5, 10].find((factor) => factor * power >= rough) * power);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

/** Short enough for the margin, and exact enough to tell the ticks apart. */
function tickLabels(values) {
  const largest = Math.max(...values.map(Math.abs));
  const digits = Math.floor(Math.log10(largest) + 1e-9) - Math.floor(Math.log10(values[1] - values[0]) + 1e-9);
  const isExtreme = largest >= 1e6 || largest < 1e-3;
  return values.map((value) => {
    const rounded = value.toExponential(digits);
    return isExtreme && value ? rounded.replace("e+", "e") : String(Number(rounded));
  });
}

/**
 * `series` are [{ label, values }], at most MOST_SERIES. A null among the values leaves a gap in the line.
 * `unit` names what a position counts, from 1. `partsAt` is the position, if any, at which the series part.
 */
function chart(name, unit, series, partsAt) {
  const known = series.flatMap(({ values }) => values.filter((value) => value !== null));
  const [low, high] = [Math.min, Math.max].map((pick) => known.reduce((a, b) => pick(a, b)));
  const margin = high - low > Math.abs(high) * 1e-4 ? 0 : Math.abs(high) / 100 || 1;
  const heights = ticks(low - margin, high + margin);
  const count = Math.max(...series.map(({ values }) => values.length));
  const x = (position) => (count > 1 ? ((position - 1) / (count - 1)) * 100 : 50);
  const y = (value) => 100 - ((value - heights[0]) / (heights.at(-1) - heights[0])) * 100;
  const positions = [1, ...ticks(0, count, 1).filter((position) => position <= count && x(position) > 12 && position > 1)];

  const curve = ({ values }, index) => {
    const has = (at) => (values[at] ?? null) !== null;
    const point = (at) => `${x(at + 1).toFixed(2)} ${y(values[at]).toFixed(2)}`;
    const line = values.map((_, at) => (has(at) ? (has(at - 1) ? "L" : "M") + point(at) : ""));
    const dots = values.map((_, at) => (has(at) && !has(at - 1) && !has(at + 1) ? `M${point(at)}h0` : ""));
    return [
      svg("path", { d: line.join(""), "data-series": index }),
      dots.some(Boolean) && svg("path", { d: dots.join(""), "data-series": index, class: "dots" }),
    ];
  };
  const labels = tickLabels(heights);
  const left = partsAt && `${x(Math.min(partsAt, count))}%`;
  const parting = partsAt && `They part at ${unit} ${partsAt.toLocaleString("en")}`;
  const mark = partsAt && [
    svg("line", { x1: left, x2: left, y1: 0, y2: "100%", class: "parts" }),
    svg("text", { x: left, y: -4, "text-anchor": x(partsAt) > 50 ? "end" : "start", class: "parts" }, parting),
  ];
  const below = (left, dy, text) => svg("text", { x: `${left}%`, y: "100%", dy, "text-anchor": "middle" }, text);
  const words = series.map(({ label: run, values }) =>
    `${run}: from ${figure(values[0])} to ${figure(values.at(-1))} in ${plural(values.length, unit)}.`);
  const plot = svg(
    "svg",
    { role: "img", "aria-label": `${name} by ${unit}. ${words.join(" ")}${parting ? ` ${parting}.` : ""}` },
    heights.map((value, at) => rule(`${y(value)}%`, labels[at])),
    mark,
    positions.map((position) => below(x(position), 18, position.toLocaleString("en"))),
    below(50, 34, unit),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, series.map(curve)),
  );
  const area = h("div", { class: "plot" }, plot);
  return h("figure", { class: "chart" }, h("figcaption", {}, name), area, valuesTable(name, unit, series, count));
}

/** The same numbers as a table, which is made when it is first opened. */
function valuesTable(name, unit, series, count) {
  const line = (at) =>
    h("tr", {}, h("th", { scope: "row" }, String(at + 1)),
      series.map(({ values }) => h("td", {}, at < values.length ? String(values[at] ?? "unknown") : "")));
  const fill = () => {
    if (details.childElementCount > 1) return;
    const heads = [unit, ...series.map((each) => (series.length > 1 ? each.label : name))];
    const body = h("tbody");
    const table = h("table", {}, h("thead", {}, h("tr", {}, heads.map((text) => h("th", { scope: "col" }, text)))), body);
    details.append(table, paged(body, [...Array(count).keys()], line));
  };
  const details = h("details", { toggle: fill }, h("summary", {}, "Values", spoken(` of ${name}`)));
  return details;
}

/** `points` are [{ version, ratio, interval, amount, verdict }], in the order of the versions. */
function trendChart(name, unit, points) {
  // The interval of a few noisy runs can be so wide that it would flatten all else. It then ends at the edge.
  const ratios = points.map(({ ratio }) => ratio);
  const [least, most] = [Math.min(...ratios) / 1.5, Math.max(...ratios) * 1.5];
  const within = (low, high) => ({ ratio, interval }) =>
    (interval ?? [ratio, ratio]).map((end) => Math.min(high, Math.max(low, end)));
  const spread = points.flatMap(within(least, most));
  const heights = ticks(Math.min(0.9, ...spread), Math.max(1.1, ...spread));
  const ends = within(heights[0], heights.at(-1));
  const x = (at) => `${((at + 0.5) / points.length) * 100}%`;
  const y = (value) => `${100 - ((value - heights[0]) / (heights.at(-1) - heights[0])) * 100}%`;
  const every = Math.ceil(points.length / 5);
  const words = ({ ratio, interval, amount, verdict }) =>
    verdict === "baseline"
      ? `${amount}, the baseline`
      : `${amount}, ×${ratio.toFixed(2)}${interval ? ` (${interval.map((end) => end.toFixed(2)).join(" to ")})` : ""}, ` +
        { same: "the same", differs: "differs", noisy: "too noisy to say" }[verdict];
  const point = (each, at) => [
    svg("line", { x1: x(at), x2: x(at), y1: y(ends(each)[0]), y2: y(ends(each)[1]), "data-verdict": each.verdict }),
    svg("circle", { cx: x(at), cy: y(each.ratio), r: 4.5, "data-verdict": each.verdict },
      svg("title", {}, `${each.version}: ${words(each)}`)),
    at % every === 0 && svg("text", { x: x(at), y: "100%", dy: 18, "text-anchor": "middle" }, each.version),
  ];
  const labels = tickLabels(heights).map((text) => `×${text}`);
  const plot = svg(
    "svg",
    { role: "img", "aria-label": `${name} by ${unit}. ${points.map((each) => `${each.version}: ${words(each)}.`).join(" ")}` },
    heights.map((value, at) => rule(y(value), labels[at])),
    points.map(point),
    svg("text", { x: "50%", y: "100%", dy: 34, "text-anchor": "middle" }, unit),
  );
  const list = h("ul", {}, points.map((each) => h("li", {}, h("b", {}, each.version), `: ${words(each)}`)));
  const values = h("details", {}, h("summary", {}, "Values", spoken(` of ${name}`)), list);
  return h("figure", { class: "chart" }, h("figcaption", {}, name), h("div", { class: "plot" }, plot), values);
}
