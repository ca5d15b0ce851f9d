// Looks up the verdicts that knowngood worked out for each cell. The page counts them, and judges nothing.

const STATUSES = {
  passed: ["Passed", "It ran and passed, on every rank. For a CUDA build, that was on a GPU."],
  partial: ["Some GPUs", "It passed, but not on every GPU for which it is meant."],
  "cpu-pass": ["CPU pass", "It passed on a CPU, which says nothing about any GPU."],
  "cpu-only": ["CPU only", "A CUDA build that passed on a CPU, and has no evidence from a GPU."],
  mixed: ["Mixed", "It fails or is skipped in some of these combinations, and not in the others."],
  failed: ["Failed", "It did not resolve or build, gave a wrong value, crashed or hung."],
  flaky: ["Flaky", "It failed, then passed on the retry."],
  skipped: ["Skipped", "The check did not run, mostly because this version lacks the feature."],
  cannot: ["Cannot run", "This build has no kernels for the GPU, so no test could pass."],
  impossible: ["Impossible", "These versions cannot all go together, so nothing was built."],
  "not-run": ["Not tested", "There is no evidence either way. It may well work."],
  stale: ["Stale", "The evidence is for another environment, older than a check, or in doubt."],
  error: ["Test error", "The test machine or its network was at fault. It says nothing about the versions."],
};
const WORST_FIRST = [
  ...["failed", "flaky", "error", "stale", "skipped", "not-run"],
  ...["cpu-only", "cpu-pass", "partial", "passed", "cannot", "impossible"],
];
/** Stands beside the compute capabilities as a place where things run. */
const CPU = "cpu";

const isGpuLevel = (level) => level.endsWith("gpu");
const simulation = (level) => (level === "shared-gpu" ? "ranks simulated on one GPU" : "simulated nodes");
const works = (status) => ["passed", "partial", "cpu-only", "cpu-pass"].includes(status);
const fails = (status) => status === "failed" || status === "flaky";

// The keys come from the URL and can be any text, such as "constructor", so only own properties count.
const lookUp = (table, key, otherwise) => (Object.hasOwn(table, key || "") ? table[key || ""] : otherwise);
const onGpu = (cell, sm) => lookUp(cell.verdicts, sm, cell.verdicts.other);
const levelStatus = (cell, level, sm) => onGpu(cell, sm).levels[level];
const isSimulated = (cell, level, sm) => onGpu(cell, sm).simulated.includes(level);

/** Why no test on this GPU could pass, and whether torch is the reason. With no GPU, the same for all. */
const barred = (cell, sm) => lookUp(cell.limits.barred, sm, cell.limits.barred[""]);

function hasRunOn(cell, sm) {
  const levels = sm && Object.hasOwn(cell.verdicts, sm) ? Object.entries(cell.verdicts[sm].levels) : [];
  return levels.some(([level, status]) => isGpuLevel(level) && status !== "not-run");
}

/** The cell with its status and the reason, for the chosen GPU and level. */
function view(cell, { sm, level }) {
  const status = lookUp(onGpu(cell, sm).status, level, "not-run");
  const limit = (sm || isGpuLevel(level ?? "")) && barred(cell, sm);
  const isResult = status === "impossible" || (fails(status) && hasRunOn(cell, sm));
  if (limit && !isResult) return { cell, status: "cannot", why: limit[0] };
  const why = (sm && !level && onGpu(cell, sm).why) || (status === cell.status && cell.why);
  return { cell, status, why, kernels: sm && status === "not-run" && lookUp(cell.limits.kernels, sm) };
}

/** A cell that has no result on a GPU. It counts against torch only if torch itself lacks the kernels. */
function untested(cell, place, axis) {
  const [, isTorch] = (axis === "torch" && place && barred(cell, place)) || [];
  return isTorch
    ? { cell, status: "cannot", why: `These builds of torch have no ${smName(place)} kernels.` }
    : { cell, status: "not-run" };
}

/** What happened to the cell at one place. What happened elsewhere is no result here. */
function viewAt(cell, place, axis) {
  if (place === CPU) {
    const { status, why } = cell.verdicts[""].cpu;
    const own = status === cell.status && status !== "not-run" && cell.why;
    return { cell, status: works(status) ? "cpu-pass" : status, why: why || own };
  }
  return hasRunOn(cell, place) ? view(cell, { sm: place }) : untested(cell, place, axis);
}

const worksOnCpu = (cell) => works(viewAt(cell, CPU).status);

/** What one check did in the cell at one place. */
function checkViewAt(cell, name, place, axis) {
  const outcome = cell.outcomes.get(name)?.get(place);
  if (!outcome) return untested(cell, place === CPU ? "" : place, axis);
  return { cell, ...outcome, status: outcome.status === "passed" && place === CPU ? "cpu-pass" : outcome.status };
}

/** The distinct maps of check outcomes. Most cells share theirs with others. */
const sheetsOf = (views) => [...new Set(views.map((each) => each.cell.outcomes))];
const failedOptional = (sheets, places, data) =>
  data.optionalChecks.filter((name) =>
    sheets.some((sheet) => places.some((place) => sheet.get(name)?.get(place)?.status === "failed")));

/** [status, count] pairs, the worst first. */
function tally(views) {
  const counts = new Map(WORST_FIRST.map((status) => [status, 0]));
  for (const { status } of views) counts.set(status, counts.get(status) + 1);
  return [...counts].filter(([, count]) => count);
}

/** What a reader must know before trusting these verdicts. */
function caveats(views, { sm, level }) {
  const working = views.filter((each) => works(each.status)).map((each) => each.cell);
  const share = (holds, text, some = text) => {
    const count = views.filter((each) => holds(each.cell)).length;
    return count && (count < views.length ? `${count} ${some}` : text);
  };
  const kernels = new Set(views.filter((each) => each.status === "not-run").map((each) => each.kernels));
  return [
    kernels.size === 1 && views.every((each) => each.kernels) && [...kernels][0],
    share((cell) => cell.cpuOps, "CPU ops only", "with CPU ops only"),
    share((cell) => cell.subject === "folder", "lock only, no image"),
    share((cell) => cell.subject === "found", "as found"),
    level && working.some((cell) => isSimulated(cell, level, sm)) && simulation(level),
    working.some((cell) => fails(cell.status)) && "fails elsewhere",
  ].filter(Boolean);
}
