// Unpacks the run, and draws what the page has a place for.

const LONG_RUN = 300; // nodes. Its later charts wait until they are scrolled to.

async function unpack() {
  const letters = atob(byId("data").textContent);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at); // `Uint8Array.from` is ten times slower
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function whenSeen(target, draw) {
  const observer = new IntersectionObserver((changes) => {
    if (!changes.some((change) => change.isIntersecting)) return;
    observer.disconnect();
    draw();
  });
  observer.observe(target);
}

async function drawCharts() {
  const charts = { folds: drawFolds, tree: drawTree, "by-time": drawByTime, "by-cost": drawByCost, allocation: drawAllocation, timeline: drawTimeline };
  run.residuals.forEach((target, index) => (charts[`residuals-${index}`] = () => drawResiduals(target, index)));
  run.forecasts.forEach((series, index) => (charts[`forecast-${index}`] = () => drawForecast(series, index)));
  run.dependence.forEach((curve, index) => (charts[`dependence-${index}`] = () => drawDependence(curve, index)));
  Object.assign(charts, CLASSIFIER_CHARTS, { "by-step": drawByStep });
  document.body.setAttribute("aria-busy", true);
  for (const [id, draw] of Object.entries(charts)) {
    if (!byId(id)) continue;
    if (run.nodes.length > LONG_RUN && !["folds", "tree"].includes(id)) {
      whenSeen(byId(id), draw);
      continue;
    }
    await draw();
    await new Promise((resume) => setTimeout(resume)); // lets the page paint and answer between charts
  }
  document.body.setAttribute("aria-busy", false);
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  byId("theme").textContent = dark ? "Light theme" : "Dark theme";
  if (run) drawCharts();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () => setTheme(!document.documentElement.classList.contains("dark")));

unpack().then((data) => {
  run = data;
  run.nodes.forEach((node, id) => (node.id = id));
  if (run.nodes.length) {
    run.shape = layOutTree();
    showNode(run.winner ?? run.ranked[0], false);
    setUpTable();
  }
  document.addEventListener("click", ({ target }) => {
    if (target.dataset?.node) showNode(Number(target.dataset.node), true);
  });
  return drawCharts();
});
