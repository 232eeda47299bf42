// The tree grows from left to right, with the best branch at the top.

const LABEL_PIXELS = 12;
const ROOMY = { l: 190, r: 8, t: 64, b: 8 }; // Plotly draws every point again if it has to widen a margin

function layOutTree() {
  for (const node of run.nodes) node.children = [];
  for (const node of run.nodes) run.nodes[node.parent]?.children.push(node);
  const roots = (run.scored ? run.branches : run.branches.toSorted((a, b) => a - b)).map((id) => run.nodes[id]);
  const leaves = run.nodes.filter((node) => !node.children.length).length;
  const crowded = leaves > 60;
  const order = [];
  let row = 0;
  for (const root of roots) {
    for (const stack = [root]; stack.length; ) {
      const node = stack.pop();
      order.push(node);
      node.depth = node === root ? 0 : run.nodes[node.parent].depth + 1;
      node.x = node.depth + (crowded && node !== root && !node.children.length ? (row % 4) * 0.15 : 0);
      if (!node.children.length) node.y = row++;
      stack.push(...node.children.toReversed());
    }
    row += Math.max(0.5, leaves / Math.max(40, 4 * roots.length));
  }
  for (const node of order.toReversed()) {
    if (node.children.length) node.y = (node.children[0].y + node.children.at(-1).y) / 2;
  }
  let depth = order.reduce((most, node) => Math.max(most, node.depth), 0);
  for (const blend of run.nodes.filter((node) => node.branch === null)) {
    const members = Object.entries(blend.weights);
    blend.x = ++depth;
    blend.y = members.reduce((sum, [id, weight]) => sum + weight * run.nodes[id].y, 0);
    order.push(blend);
  }
  return { roots, order, rows: row, depth, crowded };
}

// Coloured by rank, because a few very poor scores would leave all the others one colour.
function scoreColours(scored) {
  const ranked = scored.toSorted((a, b) => b.standing - a.standing);
  const last = ranked.length - 1;
  const ranks = new Map(ranked.map((node, rank) => [node.standing, rank])); // equals share the last of theirs
  const first = ranks.get(ranked[0]?.standing);
  for (const node of ranked) node.shade = first < last ? (ranks.get(node.standing) - first) / (last - first) : 1;
  const ends = [ranked[0], ranked.at(-1)].map((node) => element("span", {}, score(node?.score ?? null)));
  const note = run.nodes.some((node) => node.status === "partial") && ". A node that stopped early has no colour, since fewer folds give another scale";
  byId("tree-key").replaceChildren(element("span", {}, `${run.metric}, worst to best: `, ends[0], element("i", {}), ends[1], note));
  byId("tree-key").hidden = !(first < last);
  return {
    cmin: 0,
    cmax: 1,
    colorscale: ["worst", "middle", "best"].map((name, index) => [index / 2, colour(name)]),
    showscale: false,
  };
}

async function drawTree() {
  const { roots, rows, depth, crowded } = run.shape;
  const height = Math.min(680, Math.max(run.scored ? 440 : 300, rows * 14 + 120));
  const diameter = run.nodes.length > 500 ? 6 : crowded ? 9 : 12;
  const place = (node) => [node.x, node.y];
  const edge = (from, to) => [place(from), [from.x + 0.5, from.y], [from.x + 0.5, to.y], place(to)];
  const path = new Set(run.path);
  const grown = run.nodes.filter((node) => node.parent !== null);
  const edges = (nodes) => nodes.map((node) => edge(run.nodes[node.parent], node));
  const joins = (node) => [...Object.keys(node.weights), node.other ?? []].flat().map((id) => [place(run.nodes[id]), place(node)]);
  const winner = run.nodes[run.winner];
  const coloraxis = scoreColours(run.nodes.filter((node) => node.standing !== null && node.status === "complete"));
  const marks = (name, belongs, symbol, fixed) => {
    const nodes = run.nodes.filter(belongs);
    const fill = fixed ? { color: colour(fixed) } : { color: nodes.map((node) => node.shade), coloraxis: "coloraxis" };
    const line = { width: 0.7, color: colour(fixed ?? "muted") };
    const key = { name, x: [null], y: [null], mode: "markers", marker: { symbol, size: 10, color: colour(fixed ?? "middle") } };
    return nodes.length ? [nodeMarks(nodes, place, { symbol, size: diameter, line, ...fill }, { showlegend: false }), key] : [];
  };
  const is = (status, scored) => (node) => node.status === status && (node.standing !== null) === scored;
  const labelled = [];
  for (const root of roots) {
    const pixels = ((root.y - (labelled.at(-1)?.y ?? -Infinity)) / rows) * (height - 100);
    if (pixels > LABEL_PIXELS) labelled.push(root);
  }
  const traces = [
    segments(edges(grown), { color: colour("edge"), width: 1 }),
    segments(run.nodes.flatMap(joins), { color: colour("edge"), width: 1, dash: "dot" }),
    segments(edges(grown.filter((node) => path.has(node.id))), { color: colour("path"), width: 3 }, { name: "winner's path", showlegend: true }),
    segments(winner ? joins(winner) : [], { color: colour("path"), width: 2, dash: "dot" }),
    marks("stopped early", is("partial", true), "diamond-open", "muted"),
    marks("complete", is("complete", true), "circle"),
    marks("reached a limit", is("partial", false), "diamond", "warning"),
    marks("done", is("complete", false), "circle", "accent"),
    marks("failed", is("failed", false), "x", "bad"),
    marks("unfinished", is("pending", false), "square-open", "muted"),
    nodeMarks(winner ? [winner] : [], place, { symbol: "star", size: 21, color: colour("path") }, { name: "winner" }),
  ].flat();
  byId("tree").style.height = `${height}px`;
  await plot("tree", traces, {
    ...(crowded && !isNarrow() && { margin: ROOMY }),
    coloraxis,
    height,
    showlegend: true,
    xaxis: { visible: false, range: [-0.3 - depth / 50, depth + 0.7] },
    yaxis: {
      range: [rows + rows / 50, -1 - rows / 30],
      showgrid: false,
      tickvals: labelled.map((root) => root.y),
      ticktext: labelled.map((root) => plain(root.name.replace(" draft:", ""), isNarrow() ? 14 : 24)),
    },
  });
  byId("tree").removeAllListeners("plotly_afterplot");
  byId("tree").on("plotly_afterplot", () => markInTree(run.nodes[shown.node]));
  markInTree(run.nodes[shown.node]);
}

// A ring that is laid over the chart, so that a step from node to node redraws nothing.
function markInTree(node) {
  const { xaxis, yaxis } = byId("tree")._fullLayout ?? {};
  if (!xaxis) return;
  const [x, y] = [xaxis.l2p(node.x), yaxis.l2p(node.y)];
  byId("ring").hidden = x < 0 || y < 0 || x > xaxis._length || y > yaxis._length;
  byId("ring").style.translate = `${xaxis._offset + x}px ${yaxis._offset + y}px`;
}

// A link to a node puts the focus on its panel, from which the arrows go on too.
document.addEventListener("keydown", (event) => {
  if (![byId("tree"), byId("panel")].includes(event.target) || event.altKey || event.ctrlKey || event.metaKey) return;
  const [node, { order }] = [run.nodes[shown.node], run.shape];
  const moves = {
    ArrowLeft: run.nodes[node.parent ?? Object.keys(node.weights)[0]],
    ArrowRight: node.children[0],
    ArrowUp: order[order.indexOf(node) - 1],
    ArrowDown: order[order.indexOf(node) + 1],
    Home: order[0],
    End: order.at(-1),
  };
  if (!(event.key in moves)) return;
  event.preventDefault();
  if (moves[event.key]) showNode(moves[event.key].id, false);
});
