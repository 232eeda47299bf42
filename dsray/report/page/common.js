"use strict";
// A run's text reaches the page only through `element`, and the charts only through `plain`.

let run;

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const score = (value) => (value === null ? "" : String(Number(value.toPrecision(5))));
const dollars = (amount) => `$${amount.toFixed(amount >= 1 ? 2 : 4)}`;
const cost = (node) => (node.priced ? dollars(node.cost) : node.cost ? `over ${dollars(node.cost)}` : "unknown cost");
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const isNarrow = () => innerWidth < 600;
const size = (bytes) => (bytes === null ? "" : bytes >= 1e6 ? `${Number((bytes / 1e6).toPrecision(3))} MB` : `${Math.ceil(bytes / 1e3)} kB`);
const decision = (node) => (node.accepted === null ? "" : node.accepted ? "accepted" : "rejected");

function duration(seconds) {
  if (seconds < 59.5) return `${Number(seconds.toPrecision(2))}s`;
  const [whole, pad] = [Math.round(seconds), (part) => String(part % 60).padStart(2, "0")];
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes}m${pad(whole)}s` : `${Math.floor(minutes / 60)}h${pad(minutes)}m`;
}

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

function nodeLink(id) {
  return element("button", { class: "node", "data-node": id }, shorten(run.nodes[id].name, 120));
}

// Plotly reads some HTML in its labels.
function plain(text, most = 80) {
  return shorten(text, most).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function wrapped(text) {
  return (shorten(text, 400).match(/\S.{0,58}(?=\s|$)|\S{60}/g) ?? []).map((line) => plain(line)).join("<br>");
}

function status(node) {
  const folds = Object.keys(node.folds).length;
  const ran = node.status === "partial" && folds && `${folds} of ${run.folds} folds`;
  return [node.id === run.winner && "winner", node.state, ran, decision(node)].filter(Boolean).join(", ");
}

function caption(node) {
  const scored = node.score === null ? "" : `${plain(run.metric)} ${score(node.score)}, `;
  return `<b>${plain(node.name)}</b><br>${scored}${status(node)}`;
}

// A point's `customdata` is the node that a click on it shows.
async function plot(id, traces, { xaxis, yaxis, ...layout }) {
  const target = byId(id);
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true, ticklabelstandoff: 5 };
  const isNew = !target.data;
  await Plotly.react(
    target,
    traces,
    {
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      font: { family: "system-ui, sans-serif", size: 12, color: colour("muted") },
      margin: { l: 8, r: 8, t: 8, b: 8 },
      hovermode: "closest",
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("edge"), font: { color: colour("ink") }, align: "left" },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      xaxis: { ...axis, ...xaxis },
      yaxis: { ...axis, ...yaxis },
      ...layout,
    },
    { responsive: true, displayModeBar: false, showTips: false },
  );
  if (!isNew) return;
  target.on("plotly_click", ({ points: [point] }) => {
    if (!Number.isInteger(point.customdata)) return;
    showNode(point.customdata, id !== "tree");
    if (id === "tree") target.focus({ preventScroll: true }); // Plotly keeps the click from doing so
  });
}

// One trace draws any number of lines, if a gap follows each.
function segments(pairs, line, more = {}) {
  const [x, y] = [0, 1].map((axis) => pairs.flatMap((ends) => [...ends.map((end) => end[axis]), null]));
  return { x, y, mode: "lines", line, hoverinfo: "skip", showlegend: false, ...more };
}

function nodeMarks(nodes, place, marker, more = {}) {
  const [x, y] = [0, 1].map((axis) => nodes.map((node) => place(node)[axis]));
  const customdata = nodes.map((node) => node.id);
  return { x, y, customdata, mode: "markers", marker, hovertext: nodes.map(caption), hoverinfo: "text", ...more };
}
