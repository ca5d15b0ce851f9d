// How a visitor gets a cell. No command here needs a file that only the publisher has.

const BY_DIGEST = /^[\w.:/[\]-]+@sha256:[0-9a-f]{64}$/;

const quoted = (text) => (/^[\w.:/@=+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** A file of the site, as a path if the page is one. */
function siteFile(path) {
  const url = new URL(path, location.href);
  return url.protocol === "file:" ? decodeURIComponent(url.pathname) : url.href;
}

/** One command of several steps. Each is knowngood's arguments or, as text, a line for the shell. */
function chained(...steps) {
  const program = data.wheel ? ".knowngood/bin/knowngood" : "knowngood";
  const setUp = data.wheel ? ["python3 -m venv .knowngood", `.knowngood/bin/pip install -q ${quoted(siteFile(data.wheel))}`] : [];
  const lines = steps.map((step) => (Array.isArray(step) ? [program, ...step].join(" ") : step));
  return command([...setUp, ...lines].join(" &&\n"));
}

const needsHere = () => (data.wheel ? "It needs Linux x86_64 and Python 3.10 or later to start. " : "");

/** Only the first is open. */
function waysToGet(cell, more, status, state) {
  const found = ways(cell, more, status, state);
  if (!found.length) return null;
  const [[title, ...first], ...others] = found;
  const folded = ([name, ...body]) => h("details", { class: "way" }, h("summary", {}, name), body);
  return section(title, first, others.map(folded));
}

const bestWay = (...given) => ways(...given)[0].slice(1);

/** The ways to get the cell, the best first. Each is a title and a body. */
function ways(cell, more, status, state) {
  if (status === "impossible") return [];
  const invitation = worksOnCpu(cell) && !hasRunOn(cell, state.sm) && proveOnGpu(cell, more, state);
  if (status === "cannot") return invitation ? [invitation] : [];
  // Hosts may have tested different builds of one recipe: offer the image that this verdict rests on.
  const proof = works(status) && more.evidence[onGpu(cell, state.sm).proof[state.level || ""]];
  return [
    proof && proof.subject === "image" && BY_DIGEST.test(proof.image) && pull(proof),
    proof && proof.subject === "folder" && installLock(cell, more, proof),
    proof && more.pip && pip(cell, more),
    proof && proof.subject === "image" && installLock(cell, more, proof),
    block(more, proof, state),
    invitation,
  ].filter(Boolean);
}

const pull = ({ image }) => ["Pull the image that passed", command(`docker pull ${image}`)];

function pip(cell, more) {
  const needs = `It needs Linux x86_64 and Python ${cell.versions.python}.`;
  const limit = "The versions are those that passed, but your own system libraries were not tested.";
  return ["Install these versions with pip", command(more.pip), h("small", {}, `${needs} ${limit}`)];
}

/** Null if the lock is not beside the page, or names the publisher's own sources. */
function installLock(cell, { files, sources }, proof) {
  if (!files.length || sources.length) return null;
  const isFolder = proof.subject === "folder";
  const limit = isFolder ? "" : " What passed was an image of this lock, which is in no registry.";
  const compiles = cell.cpuOps ? " It compiles ops, which takes a few minutes." : "";
  return [
    isFolder ? "Install the lock that passed" : "Install its lock with knowngood",
    chained(installing(cell, proof)),
    h("small", {}, `${needsHere()}The environment has its own Python, and needs no root and no Docker.${compiles}${limit}`),
  ];
}

function installing({ id }, { subject, content }) {
  const expect = subject === "folder" ? ["--expect", content.slice(0, 16)] : [];
  return ["install", siteFile(`cells/${encodeURIComponent(id)}`), ...expect, "--into", `venv-${id}`].map(quoted);
}

/** Installs the versions of a cell that passed on a CPU, tests them on the visitor's GPU, and writes a report. */
function proveOnGpu(cell, more, { sm }) {
  const cuda = sm ? lookUp(cell.limits.cudas, sm) : cell.versions.cuda;
  if (!more.gpuBlock || more.sources.length || !/^\d/.test(cuda)) return null;
  const check = (venv) => ["check", "--python", quoted(`${venv}/bin/python`), "--report", "gpu-report.json"];
  const driver = lookUp(data.drivers, cuda);
  const needs = h("small", {}, needsHere(), `It is for CUDA ${cuda}`, driver && `, which needs driver ${driver} or later`, ". ",
    "Please send ", h("code", {}, "gpu-report.json"), " to the maintainers of this table, whether it passes or fails.");
  const title = "Prove it on your GPU";
  if (!cell.cpuOps && cuda === cell.versions.cuda) {
    const proof = more.evidence.find((each) => each.status === "passed");
    const what = h("p", {}, "This installs the lock, and tests it on your GPU.");
    return [title, what, chained(installing(cell, proof), check(`venv-${cell.id}`)), needs];
  }
  const folder = quoted([sm ? smName(sm) : "gpu", more.recipe?.slice(0, 8) ?? cell.id].join("-"));
  const matrix = gpusLine(sm) + more.gpuBlock.replace("<cuda>", cuda);
  const steps = [
    `mkdir -p ${folder}`,
    `echo ${quoted(`\n${matrix}\n`)} > ${folder}/matrix.toml`,
    ["render", "-f", `${folder}/matrix.toml`],
    ["install", `${folder}/dockerfiles/py*`, "--into", `${folder}/venv`],
    check(`${folder}/venv`),
  ];
  const nvcc = cell.cpuOps && parseFloat(cuda) < 12 && ` Where there is no wheel, the compile needs your own nvcc ${cuda}.`;
  const quicker = !sm && " Choose your GPU on this page, and it is built for that one alone.";
  const what = `This matrix builds the same versions${cell.cpuOps ? " with CUDA ops" : ` for CUDA ${cuda}`}`;
  return [title, h("p", {}, `${what}. The command installs them, and tests them on your GPU.`, nvcc, quicker), chained(...steps), needs];
}

const gpusLine = (sm) => (/^\d+\.\d$/.test(sm) ? `gpus = ["${smName(sm)}"]\n\n` : "");

function block({ block: text, sources }, proof, { sm }) {
  const without = sources.length > 0 && ` It leaves out the project's own ${sources.join(", ")}.`;
  return [
    proof ? "Build and test it on your machine" : "Test it on your machine",
    command(gpusLine(sm) + text),
    h("small", {}, "Save it as ", h("code", {}, "matrix.toml"), " and run ",
      h("code", {}, "knowngood run"), ".", without),
  ];
}

function command(text) {
  const code = h("code", {}, text);
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // Browsers give no clipboard to a page served over plain HTTP.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
  const button = h("button", { type: "button", "aria-live": "polite", click: copy }, "Copy");
  return h("div", { class: "command" }, code, button);
}
