// What a cell's evidence says under the filters. Nothing here may make a cell look better than that.

const STATUSES = {
  passed: ["Passed", "Every core and required check ran and passed, on every rank."],
  "cpu-only": ["CPU only", "A CUDA image that passed on CPU, which is no evidence for a GPU."],
  "not-run": ["Not run", "There is no evidence either way."],
  stale: ["Stale", "The evidence is for another recipe, or older than a check."],
  error: ["Host error", "The host or the network was at fault. It says nothing about the cell."],
  flaky: ["Flaky", "It failed, then passed on the retry."],
  failed: ["Failed", "It did not resolve or build, gave a wrong value, crashed or hung."],
  impossible: ["Impossible", "These versions cannot go together, so nothing was built."],
};
const WORST_FIRST = ["failed", "flaky", "error", "stale", "not-run", "cpu-only", "passed", "impossible"];
const TROUBLE = ["failed", "flaky", "error"];

const isGpuLevel = (level) => level.endsWith("gpu");
const works = (status) => status === "passed" || status === "cpu-only";
const firstOf = (order, statuses) => order.find((status) => statuses.includes(status));

/** The runs at one level that speak for the chosen GPU. CPU runs speak for the image, whatever the GPU. */
function runsAt(cell, level, gpu) {
  const anyGpu = !gpu || !isGpuLevel(level);
  return cell.runs.filter((run) => run.level === level && (anyGpu || run.sm === gpu));
}

function levelStatus(cell, level, gpu) {
  if (cell.status === "impossible") return "impossible";
  const overall = cell.levels[level] ?? "not-run";
  if (!gpu || !isGpuLevel(level)) return overall;
  // A status that no run accounts for, such as a failed build, holds for every GPU.
  if (overall !== "passed" && !runsAt(cell, level).some((run) => run.status === overall)) return overall;
  const statuses = runsAt(cell, level, gpu).map((run) => run.status);
  return firstOf([...TROUBLE, "passed", "stale"], statuses) ?? "not-run";
}

function verdict(cell, { gpu, level }) {
  if (cell.status === "impossible" || !(gpu || level)) return cell.status;
  if (TROUBLE.includes(cell.status) && !cell.runs.some((run) => run.status === cell.status)) return cell.status;
  if (gpu && cell.cuda === "cpu") return "not-run";
  if (level && !isGpuLevel(level)) {
    const status = levelStatus(cell, level);
    return status === "passed" && cell.cuda !== "cpu" ? "cpu-only" : status;
  }
  const at = (levels) => levels.map((each) => levelStatus(cell, each, gpu));
  if (level) return at([level])[0];
  const levels = Object.keys(cell.levels);
  return (
    firstOf(TROUBLE, at(levels)) ?? firstOf(["passed", "stale"], at(levels.filter(isGpuLevel))) ?? "not-run"
  );
}

/** The cells that the filters leave, each with its verdict under them. */
function select(cells, filters) {
  const matches = (cell) => ["python", "mmcv"].every((key) => !filters[key] || cell[key] === filters[key]);
  return cells.filter(matches).map((cell) => ({ cell, status: verdict(cell, filters) }));
}

/** [status, count] pairs, the worst first. */
function tally(views) {
  const counts = new Map(WORST_FIRST.map((status) => [status, 0]));
  for (const { status } of views) counts.set(status, counts.get(status) + 1);
  return [...counts].filter(([, count]) => count);
}

const isSimulated = (cell, level, gpu) => runsAt(cell, level, gpu).some((run) => run.simulated);

/** What a reader must know before trusting these verdicts. */
function caveats(views, { gpu, level }) {
  const working = views.filter((view) => works(view.status)).map((view) => view.cell);
  const cpuOps = views.filter((view) => view.cell.cpuOps).length;
  return [
    cpuOps && (cpuOps < views.length ? `${cpuOps} with CPU ops only` : "mmcv: CPU ops only"),
    level && working.some((cell) => isSimulated(cell, level, gpu)) && "simulated nodes",
    working.some((cell) => cell.status === "failed" || cell.status === "flaky") && "fails elsewhere",
  ].filter(Boolean);
}
