// The charts of scores, budget, workers and errors.

const MOST_LANES = 15;

const titled = (text, more = {}) => ({ title: { text: plain(text, 46), standoff: 6 }, ...more });

function timeAxis(longest, what = "") {
  const [unit, name] = longest > 3 * 3600 ? [3600, "hours"] : longest > 300 ? [60, "minutes"] : [1, "seconds"];
  return { unit, xaxis: { title: { text: `${name}${what}`, standoff: 4 }, range: [0, (1.03 * longest) / unit || 1] } };
}

function drawFolds() {
  const line = (id, role, symbol, tone) => ({
    x: Object.keys(run.nodes[id].folds).map((fold) => `fold ${fold}`),
    y: Object.values(run.nodes[id].folds),
    name: `${role}: ${plain(run.nodes[id].name, 32)}`,
    mode: "markers",
    marker: { symbol, size: 11, color: colour(tone) },
    hovertemplate: "%{y:.5g}<extra></extra>",
  });
  const rival = run.rival === null ? [] : [line(run.rival, "next", "circle-open", "accent")];
  return plot("folds", [line(run.winner, "winner", "star", "path"), ...rival], { xaxis: { showgrid: false }, yaxis: titled(run.metric) });
}

// `spent` gives the x of an advance.
function drawBest(id, spent, total, xaxis, others = []) {
  const nodes = run.advances.map(([node]) => run.nodes[node]);
  const at = new Map(run.advances.map((advance) => [advance[0], spent(advance)]));
  const steps = { x: [...at.values(), total], y: [...nodes, nodes.at(-1)].map((node) => node.score) };
  // Scaled to the better scores, or one poor draft would flatten the curve.
  const ranked = run.ranked.map((node) => run.nodes[node]).filter((node) => node.status === "complete");
  const ends = [ranked[0], ranked[Math.floor(ranked.length * 0.7)], nodes[nodes.length > 3 ? 1 : 0]].map((node) => node.score);
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const range = high > low ? [low - (high - low) / 8, high + (high - low) / 8] : undefined;
  const traces = [
    ...others,
    { ...steps, mode: "lines", line: { shape: "hv", color: colour("accent") }, hoverinfo: "skip", showlegend: false },
    nodeMarks(nodes, (node) => [at.get(node.id), node.score], { size: 8, color: colour("accent") }, { name: "new best" }),
  ];
  return plot(id, traces, { xaxis, yaxis: { title: { text: plain(run.metric), standoff: 6 }, range }, showlegend: true });
}

function drawByTime() {
  const { unit, xaxis } = timeAxis(run.elapsed);
  const complete = run.nodes.filter((node) => node.status === "complete");
  const marker = { symbol: "circle-open", size: 5, color: colour("muted"), opacity: 0.7 };
  const others = nodeMarks(complete, (node) => [node.ended / unit, node.score], marker, { name: "other nodes" });
  return drawBest("by-time", ([, at]) => at / unit, run.elapsed / unit, xaxis, [others]);
}

function drawByCost() {
  if (run.dollars) {
    const xaxis = { title: { text: "dollars spent on the model", standoff: 4 }, tickprefix: "$", rangemode: "tozero" };
    return drawBest("by-cost", ([, , spent]) => spent, run.dollars, xaxis);
  }
  const { unit, xaxis } = timeAxis(run.workerSeconds, " of the workers' time");
  return drawBest("by-cost", ([, , , seconds]) => seconds / unit, run.workerSeconds / unit, xaxis);
}

function lanes(id, labels, pixels) {
  const height = labels.length * pixels + 85;
  byId(id).style.height = `${height}px`;
  const every = Math.ceil(14 / pixels);
  const tickvals = [...labels.keys()].filter((lane) => lane % every === 0);
  return { height, yaxis: { range: [labels.length - 0.4, -0.6], tickvals, ticktext: tickvals.map((lane) => labels[lane]) } };
}

function drawAllocation() {
  const { unit, xaxis } = timeAxis(run.elapsed);
  const named = run.branches.slice(0, MOST_LANES);
  const labels = named.map((id) => plain(run.nodes[id].name.replace(" draft:", ""), isNarrow() ? 14 : 30));
  if (run.branches.length > named.length) labels.push(`${run.branches.length - named.length} others`);
  const lane = (branch) => (named.includes(branch) ? named.indexOf(branch) : named.length);
  const longest = run.nodes.reduce((most, node) => Math.max(most, node.seconds), 1e-3);
  const marks = (name, failed, symbol, tone) => {
    const nodes = run.nodes.filter((node) => node.branch !== null && (node.status === "failed") === failed);
    const size = nodes.map((node) => 7 + 13 * Math.sqrt(node.seconds / longest));
    const hovertext = nodes.map((node) => `${caption(node)}<br>${wrapped(node.reason)}`);
    const marker = { symbol, size, color: colour(tone), opacity: 0.65, line: { width: 0 } };
    return nodeMarks(nodes, (node) => [node.at / unit, lane(node.branch)], marker, { name, hovertext });
  };
  const dropped = {
    name: "branch dropped",
    x: run.dropped.map(([, at]) => at / unit),
    y: run.dropped.map(([branch]) => lane(branch)),
    hovertext: run.dropped.map(([, , reason]) => wrapped(reason)),
    hoverinfo: "text",
    mode: "markers",
    marker: { symbol: "line-ns-open", size: 16, color: colour("ink"), line: { width: 3 } },
  };
  const traces = [marks("node", false, "circle", "accent"), marks("failed", true, "x", "bad"), dropped];
  return plot("allocation", traces, { xaxis, showlegend: true, ...lanes("allocation", labels, 26) });
}

function drawTimeline() {
  const { unit, xaxis } = timeAxis(run.elapsed);
  const workers = [...new Set(run.jobs.map(([worker]) => worker))].sort((a, b) => a - b);
  const pixels = Math.min(34, Math.max(3, 480 / workers.length));
  const lane = new Map(workers.map((worker, index) => [worker, index]));
  const path = new Set(run.path);
  const kind = ([, node, , , stage]) => (stage === "failed" ? "failed" : path.has(node) ? "winner's path" : "job");
  // Each kind has its own thickness as well as its own colour.
  const bars = (name, tone, thickness) => {
    const jobs = run.jobs.filter((job) => kind(job) === name);
    const spans = jobs.map(([worker, , start, end]) => {
      const gap = Math.min((end - start) / 10, run.elapsed / 1500);
      return [start + gap, (start + end) / 2, end - gap].map((at) => [at / unit, lane.get(worker)]);
    });
    const each = (values) => values.flatMap((value) => [value, value, value, null]);
    const hovertext = each(jobs.map(([, node, start, end, stage]) => `${plain(run.nodes[node].name)}<br>${stage}, ${duration(end - start)}`));
    const more = { name, showlegend: true, hovertext, hoverinfo: "text", customdata: each(jobs.map(([, node]) => node)) };
    return segments(spans, { color: colour(tone), width: pixels * thickness, simplify: false }, more);
  };
  const traces = [bars("job", "accent", 0.45), bars("winner's path", "path", 0.8), bars("failed", "bad", 0.18)];
  return plot("timeline", traces, { xaxis, showlegend: true, ...lanes("timeline", workers.map((worker) => `worker ${worker}`), pixels) });
}

function drawResiduals({ predicted, residual }, index) {
  const marker = { size: 5, color: colour("accent"), opacity: 0.5 };
  const hovertemplate = "predicted %{x:.5g}<br>off by %{y:.3g}<extra></extra>";
  return plot(`residuals-${index}`, [{ x: predicted, y: residual, mode: "markers", marker, hovertemplate }], {
    xaxis: { title: { text: "predicted", standoff: 4 } },
    yaxis: { title: { text: "true minus predicted", standoff: 6 }, zeroline: true, zerolinecolor: colour("ink") },
  });
}

function drawForecast({ history, backtests, forecast, band, label, axes }, index) {
  const line = (name, points, style, more = {}) => ({ ...points, name, mode: points.x.length > 1 ? "lines" : "markers", line: style, marker: { color: style.color }, ...more });
  const accent = colour("accent");
  const outline = { x: [...forecast.x, ...forecast.x.toReversed()], y: [...band.high, ...band.low.toReversed()] };
  const traces = [
    { ...outline, name: label, mode: "none", fill: "toself", fillcolor: accent, opacity: 0.18, hoverinfo: "skip" },
    line("history", history, { color: colour("ink"), width: 1.2 }),
    ...backtests.map((points, place) => line("backtest", points, { color: accent, width: 1.5, dash: "dot" }, { showlegend: !place })),
    line("forecast", forecast, { color: accent, width: 2 }),
  ];
  return plot(`forecast-${index}`, traces, { showlegend: true, xaxis: titled(axes[0]), yaxis: titled(axes[1]) });
}

function drawByStep() {
  const { x, y, metric } = run.byStep;
  return plot("by-step", [{ x, y, type: "bar", marker: { color: colour("accent") }, hovertemplate: "step %{x}: %{y:.4g}<extra></extra>" }], {
    xaxis: { title: { text: "steps ahead", standoff: 4 } },
    yaxis: { title: { text: plain(metric), standoff: 6 } },
  });
}
