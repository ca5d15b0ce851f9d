// Looks up the verdicts that knowngood worked out for each cell. The page itself judges nothing.

const STATUSES = {
  passed: ["Passed", "Every core and required check ran and passed, on every rank."],
  partial: ["Some GPUs", "It passed, but not on every GPU that the matrix names."],
  "cpu-only": ["CPU only", "A CUDA image that passed on CPU, which is no evidence for a GPU."],
  "not-run": ["Not run", "There is no evidence either way."],
  stale: ["Stale", "The evidence is for another environment, older than a check, or in doubt."],
  error: ["Host error", "The host or the network was at fault. It says nothing about the cell."],
  flaky: ["Flaky", "It failed, then passed on the retry."],
  failed: ["Failed", "It did not resolve or build, gave a wrong value, crashed or hung."],
  impossible: ["Impossible", "These versions cannot go together, so nothing was built."],
};
const WORST_FIRST = ["failed", "flaky", "error", "stale", "not-run", "cpu-only", "partial", "passed", "impossible"];

const isGpuLevel = (level) => level.endsWith("gpu");
const simulation = (level) => (level === "shared-gpu" ? "ranks simulated on one GPU" : "simulated nodes");
const works = (status) => ["passed", "partial", "cpu-only"].includes(status);

// The keys come from the URL and can be any text, such as "constructor", so only own properties count.
const lookUp = (table, key, otherwise) => (Object.hasOwn(table, key || "") ? table[key || ""] : otherwise);
const onGpu = (cell, gpu) => lookUp(cell.verdicts, gpu, cell.verdicts.other);
const verdict = (cell, { gpu, level }) => lookUp(onGpu(cell, gpu).status, level, "not-run");
const levelStatus = (cell, level, gpu) => onGpu(cell, gpu).levels[level];
const isSimulated = (cell, level, gpu) => onGpu(cell, gpu).simulated.includes(level);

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

/** What a reader must know before trusting these verdicts. */
function caveats(views, { gpu, level }) {
  const working = views.filter((view) => works(view.status)).map((view) => view.cell);
  const cpuOps = views.filter((view) => view.cell.cpuOps).length;
  const share = (subject, text) => {
    const count = views.filter((view) => view.cell.subject === subject).length;
    return count && (count < views.length ? `${count} ${text}` : text);
  };
  return [
    cpuOps && (cpuOps < views.length ? `${cpuOps} with CPU ops only` : "mmcv: CPU ops only"),
    share("folder", "lock only, no image"),
    share("found", "as found"),
    level && working.some((cell) => isSimulated(cell, level, gpu)) && simulation(level),
    working.some((cell) => cell.status === "failed" || cell.status === "flaky") && "fails elsewhere",
  ].filter(Boolean);
}
