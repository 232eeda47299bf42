// The table of every node, which sorts and filters.

const PAGE_ROWS = 50;

function setUpTable() {
  run.ranked.forEach((id, place) => (run.nodes[id].place = place));
  const any = (has) => run.nodes.some(has);
  const remark = (node) => node.error.trim().split("\n").at(-1) || node.verdict || node.review;
  const predictTime = (node) => (node.predictSeconds ? duration(node.predictSeconds) : "");
  // A column that `falls` starts with its largest values.
  const columns = [
    { name: "Node", key: (node) => node.id, show: (node) => nodeLink(node.id) },
    any((node) => node.score !== null) && { name: run.metric || "Score", key: (node) => node.place, show: (node) => score(node.score), number: true, falls: run.direction === "maximize" },
    any((node) => node.rating !== null) && { name: "Rating", key: (node) => -node.rating, show: (node) => String(node.rating ?? ""), number: true, falls: true },
    { name: "Status", key: status, show: status },
    run.scored && { name: "Branch", key: (node) => node.branch ?? -1, show: (node) => String(node.branch ?? ""), number: true },
    { name: "Time", key: (node) => -node.seconds, show: (node) => duration(node.seconds), number: true, falls: true },
    any((node) => node.bytes) && { name: "Size", key: (node) => node.bytes ?? Infinity, show: (node) => size(node.bytes), number: true },
    any((node) => node.predictSeconds) && { name: "1,000 rows in", key: (node) => node.predictSeconds ?? Infinity, show: predictTime, number: true },
    any((node) => node.calls) && { name: "Cost", key: (node) => -node.cost, show: cost, number: true, falls: true },
    { name: "Note", key: remark, show: (node) => element("span", { class: "muted small" }, shorten(remark(node), 110)) },
  ].filter(Boolean);
  const table = byId("leaderboard");
  let [sorted, way, rows] = [any((node) => node.score !== null) ? 1 : 0, 1, PAGE_ROWS];

  function fill() {
    const wanted = byId("filter").value.toLowerCase();
    const matches = run.nodes.filter((node) => [node.name, status(node), node.status, node.verdict, node.review, node.plan, node.error].some((text) => text.toLowerCase().includes(wanted)));
    const { key, falls } = columns[sorted];
    matches.sort((a, b) => way * ((key(a) > key(b)) - (key(a) < key(b))));
    const cell = (node) => (column) => element("td", { class: column.number ? "number" : "" }, column.show(node));
    table.tBodies[0].replaceChildren(...matches.slice(0, rows).map((node) => element("tr", {}, ...columns.map(cell(node)))));
    headings.forEach((heading, index) => heading.setAttribute("aria-sort", index !== sorted ? "none" : way > 0 !== Boolean(falls) ? "ascending" : "descending"));
    byId("matches").textContent = `${Math.min(rows, matches.length)} of ${matches.length} shown`;
    byId("more").hidden = matches.length <= rows;
  }

  const headings = columns.map((column, index) => {
    const button = element("button", {}, column.name);
    button.addEventListener("click", () => {
      [sorted, way] = [index, sorted === index ? -way : 1];
      fill();
    });
    return element("th", { class: column.number ? "number" : "" }, button);
  });
  table.tHead.append(element("tr", {}, ...headings));
  byId("filter").addEventListener("input", fill);
  byId("more").addEventListener("click", () => {
    rows *= 4;
    fill();
  });
  fill();
}
