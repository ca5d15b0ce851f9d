// An opened cell: why it has its verdict, and the evidence.

const section = (title, ...body) => h("section", {}, h("h3", {}, title), body);
const cellLink = (id, state, text = h("code", {}, id)) => h("a", { href: address({ ...state, cell: id }) }, text);
const gpuName = (run) => run.sm && `${run.gpu ?? "GPU"} (${smName(run.sm)})`;

/** The details are large, and are read when they are first needed. */
function detailsOf(cell) {
  details ??= readJson("details");
  return { evidence: [], notes: [], level_reasons: {}, kernels: {}, ...details.cells[cell.id] };
}

function cellBody(cell, project, data, state) {
  const more = detailsOf(cell);
  const checks = details.checkLists[more.checks].map((number) => details.checks[number]);
  const shown = view(cell, state);
  const { status } = shown;
  return [
    headline(cell, more, shown, state),
    cell.status === "failed" && failure(more, state),
    more.nearest && nearest(more.nearest, details, state),
    optionalFailures(checks),
    cellTests(cell, project),
    cellTraining(cell, project),
    versions(cell, more),
    waysToGet(cell, more, status, state),
    cell.status !== "impossible" && section("Evidence", evidence(cell, more, data)),
    more.excerpt && section("Log excerpt", h("pre", { tabindex: 0 }, more.excerpt)),
    checks.length > 0 && section("Checks", checkGroups(checks)),
    kernels(more.kernels),
    more.installed && packageList(more.installed),
    recipe(cell, more),
  ];
}

function headline(cell, more, { status, why, kernels: fit }, { gpuName: gpu, level }) {
  const scope = [gpu && `on ${gpu}`, level && `at ${level}`].filter(Boolean).join(" ");
  const remarks = [
    status === "cannot" && `It cannot run there: ${why}.`,
    fit && `From its binaries, which is no test: ${fit}.`,
    more.reason ?? STATUSES[cell.status][1],
    ...more.notes,
  ];
  return h(
    "div",
    { class: "headline" },
    h(
      "p",
      { class: "pills" },
      scope && pill(status, `${label(status)} ${scope}`),
      pill(cell.status, label(cell.status) + (scope && " overall")),
    ),
    remarks.filter(Boolean).map((text) => h("p", {}, text)),
    more.scope && h("p", { class: "notice" }, `Note: ${more.scope}.`),
    cell.cpuOps && h("p", { class: "notice" }, `Note: ${cell.cpuOps}, so it cannot pass on a GPU.`),
  );
}

function failure({ cause, neighbours }, state) {
  const change = ({ id, name, old, new: next }) => {
    const text = old && next ? `${name} ${old} → ${next}` : next ? `add ${name} ${next}` : `leave out ${name}`;
    return h("li", {}, cellLink(id, state, h("b", {}, text)), h("small", {}, h("code", {}, id)));
  };
  return h(
    "div",
    { class: "failure", "data-status": "failed" },
    cause && section(`Cause (${cause.blame})`, h("p", {}, cause.cause), h("p", {}, h("b", {}, "Fix: "), cause.fix)),
    section(
      "One change away",
      neighbours.length
        ? [h("p", {}, "This passes where the cell fails:"), h("ul", {}, neighbours.map(change))]
        : h("p", {}, "No cell that passes differs from this one by a single version."),
    ),
  );
}

function optionalFailures(checks) {
  const failed = checks.filter((check) => check.status === "failed" && !check.core && !check.required);
  const line = ([name, runs]) => {
    const places = runs.map((run) => run.level + (run.sm ? ` on ${smName(run.sm)}` : "")).join(", ");
    const reason = runs[0].detail && h("pre", { tabindex: 0 }, runs[0].detail);
    return h("div", { class: "lack" }, h("p", {}, pill("failed"), " ", h("b", {}, name), ` at ${places}`), reason);
  };
  return failed.length > 0
    && section("Optional checks that fail", [...groupBy(failed, (check) => check.name)].map(line));
}

function nearest(id, details, state) {
  const listed = Object.hasOwn(details.cells, id);
  return section("Nearest possible cell", h("p", {}, listed ? cellLink(id, state) : h("code", {}, id)));
}

function packageList(installed) {
  const lines = Object.entries(installed).map(([name, version]) => `${name}==${version}`);
  return section("Packages", h("pre", { tabindex: 0 }, lines.sort().join("\n")));
}

function versions(cell, more) {
  const size = more.size >= 1e9 ? `${(more.size / 1e9).toFixed(1)} GB` : `${Math.ceil(more.size / 1e6)} MB`;
  const pairs = [
    ["Python", cell.versions.python],
    ["torch", cell.versions.torch],
    ["torchvision", more.torchvision],
    ["CUDA", cell.versions.cuda],
    ["mmcv", cell.versions.mmcv],
    ...Object.entries(cell.packages),
    ["Size", more.size && size],
  ];
  const pair = ([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl", { class: "versions" }, pairs.map(pair));
}

function evidence(cell, more, data) {
  const item = (level, status, facts, why) =>
    h("li", {}, pill(levelMark(cell, level, status)),
      h("div", {}, h("b", {}, level), [facts, why].map((text) => text && h("small", {}, text))));
  const facts = (run) =>
    [
      run.sm && `${run.gpu_count} × ${gpuName(run)}`,
      run.driver && `driver ${run.driver}`,
      { image: `image under ${run.backend}`, folder: "lock in a folder", found: "as found" }[run.subject],
      run.simulated && (run.level === "shared-gpu" ? simulation(run.level) : "nodes simulated on one machine"),
      run.hosts > 1 && `${run.hosts} machines`,
      run.interconnect && `${run.interconnect.transport}, bus bandwidth ${run.interconnect.bus_bandwidth} GB/s`,
      ...Object.entries(run.settings?.env ?? {}).map(([name, value]) => `${name}=${value}`),
      `${run.time.slice(0, 16).replace("T", " ")} UTC`,
    ].filter(Boolean);
  const level = (name) => {
    const runs = more.evidence.filter((run) => run.level === name);
    const status = levelStatus(cell, name);
    const unexplained = status && !runs.some((run) => run.status === status);
    return [
      unexplained && item(name, status, null, more.level_reasons[name]),
      runs.map((run) => item(name, run.status, facts(run).join(" · "), run.reason)),
    ];
  };
  return h("ul", { class: "evidence" }, data.levels.map(level));
}

function checkGroups(checks) {
  const groups = new Map();
  for (const check of checks) {
    const name = check.level + (check.sm ? ` on ${smName(check.sm)}` : "");
    groups.set(name, [...(groups.get(name) ?? []), check]);
  }
  const counts = (check) => check.core || check.required;
  const rank = (check) => (check.status === "passed" ? 2 : counts(check) ? 0 : 1);
  const line = (check) =>
    h(
      "li",
      {},
      pill(passOn(check.level, check.status)),
      h(
        "div",
        {},
        h("code", {}, check.name),
        !check.core && h("em", {}, check.required ? " required" : " optional"),
        check.detail && h("small", {}, check.detail),
      ),
    );
  return [...groups].map(([name, members]) => {
    const sums = ["passed", "failed", "skipped"].flatMap((status) => {
      const count = members.filter((check) => check.status === status).length;
      return count ? `${count} ${status}` : [];
    });
    members.sort((a, b) => rank(a) - rank(b));
    const fault = members.filter((check) => rank(check) === 0).map((check) => check.name);
    return h(
      "details",
      {},
      h("summary", {}, h("b", {}, name), " ", sums.join(", "), fault.length > 0 && h("small", {}, fault.join(", "))),
      h("ul", { class: "evidence" }, members.map(line)),
    );
  });
}

function kernels(byPackage) {
  const line = ([name, { sm = [], ptx = [] }]) => {
    const code = [...sm.map(smName), ...ptx.map((each) => `PTX ${each}`)];
    return h("p", {}, h("b", {}, name), " ", code.join(", ") || "none");
  };
  const lines = Object.entries(byPackage).map(line);
  return lines.length > 0 && section("Kernels", h("small", {}, "Read from the binaries. This is not a test."), lines);
}

function recipe(cell, { files, recipe: hash }) {
  const link = (path) => {
    const parts = path.split("/");
    return h("li", {}, h("a", { href: ["cells", ...parts].map(encodeURIComponent).join("/") }, parts.at(-1)));
  };
  return (
    (hash || files.length > 0) &&
    section("Recipe", h("ul", { class: "files" }, files.map(link)),
      hash && h("small", {}, "Hash ", h("code", {}, hash)))
  );
}
