// One node's plan, steps, diff, code and log.

const tabs = [...document.querySelectorAll("[role=tab]")];
const shown = { node: null, tab: "Plan" };
const CONTEXT_LINES = 3;
const LARGEST_DIFF = 16e6; // pairs of lines
const TOKEN = /(#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\b(?:and|as|class|def|elif|else|except|for|from|if|import|in|is|lambda|not|or|raise|return|try|while|with|yield)\b)/;

function showNode(id, reveal) {
  const node = run.nodes[(shown.node = id)];
  const facts = [
    node.score !== null && `${run.metric} ${score(node.score)}`,
    status(node),
    node.rating !== null && `rated ${node.rating} of 5`,
    node.seconds && duration(node.seconds),
    node.gpuSeconds && `${duration(node.gpuSeconds)} of GPU time`,
    node.bytes && `a model of ${size(node.bytes)}`,
    node.predictSeconds && `${duration(node.predictSeconds)} to predict 1,000 rows`,
    node.calls && `${node.calls} model call${node.calls > 1 ? "s" : ""}, ${cost(node)}`,
  ];
  byId("node-name").textContent = node.name;
  byId("node-facts").textContent = facts.filter(Boolean).join(" · ");
  showTab(shown.tab);
  markInTree(node);
  if (!reveal) return;
  byId("panel").scrollIntoView();
  byId("panel").focus({ preventScroll: true });
}

function showTab(name) {
  shown.tab = name;
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab.textContent === name);
    tab.tabIndex = tab.textContent === name ? 0 : -1;
  }
  const body = byId("node-body");
  const views = { Plan: planView, Steps: stepsView, Diff: diffView, Code: codeView, Log: logView };
  body.setAttribute("aria-labelledby", `tab-${name}`);
  body.replaceChildren(...views[name](run.nodes[shown.node]));
  body.scrollTo(0, 0);
}

const note = (text) => [element("p", { class: "muted" }, text)];
const part = (heading, content) => (content ? [element("h4", {}, heading), content] : []);
const prose = (text) => text && element("p", { class: "prose" }, text);

function pairsTable(pairs) {
  const row = ([name, value]) => element("tr", {}, element("td", {}, name), element("td", { class: "number" }, value));
  return pairs.length && element("table", {}, ...pairs.map(row));
}

function planView(node) {
  const sources = [node.parent, node.other].filter((id) => id !== null);
  const folds = Object.entries(node.folds).map(([fold, value]) => [`fold ${fold}`, score(value)]);
  const weights = Object.entries(node.weights).map(([id, weight]) => [nodeLink(id), `${Math.round(100 * weight)}%`]);
  const parts = [
    ...part("Error", node.error && element("pre", { class: "bad" }, node.error)),
    ...part(run.scored ? "Plan" : "Answer or plan", prose(node.plan)),
    ...part("Why it was tried", prose(node.reason)),
    ...part("Verdict", prose(node.verdict)),
    ...part("Review", prose(node.review)),
    ...part("Built on", sources.length && element("div", {}, ...sources.map((id) => element("p", {}, nodeLink(id))))),
    ...part("Members", pairsTable(weights)),
    ...part("Parameters", pairsTable(Object.entries(node.params))),
    ...part("Scores", run.folds > 1 && pairsTable(folds)),
  ];
  return parts.length ? parts : note("It has no plan.");
}

function stepsView(node) {
  const step = ([agent, action, summary, failed]) => {
    const heading = element("b", { class: failed ? "bad" : "" }, `${agent}: ${action}${failed ? " (failed)" : ""}`);
    return element("li", {}, heading, prose(summary));
  };
  return node.acts.length ? [element("ol", {}, ...node.acts.map(step))] : note("It took no steps.");
}

function logView(node) {
  return node.log ? [element("pre", {}, node.log)] : note("It printed nothing.");
}

function codeView(node) {
  if (!Array.isArray(node.code)) return note(node.code ?? "It has no code.");
  return [listing(node.code.map((line, index) => [String(index + 1), run.lines[line]]))];
}

function diffView(node) {
  const parent = run.nodes[node.parent];
  if (!parent) return note("It has no parent to differ from.");
  if (!Array.isArray(node.code)) return codeView(node);
  if (!Array.isArray(parent.code)) return note(parent.code ?? "Its parent has no code.");
  const changed = Object.entries(node.params).filter(([name, value]) => parent.params[name] !== value);
  const rows = withoutUnchanged(diff(parent.code, node.code));
  return [
    ...part("Parameters", pairsTable(changed.map(([name, value]) => [name, `${parent.params[name] ?? "none"} → ${value}`]))),
    ...part(`Code, against ${parent.name}`, rows.length ? listing(rows) : prose("It is the same.")),
  ];
}

function listing(rows) {
  const token = (text, index) => {
    return index % 2 ? element("span", { class: { "#": "muted", '"': "good", "'": "good" }[text[0]] ?? "keyword" }, text) : text;
  };
  const lines = element("pre", { class: "lines" });
  for (const [mark, text] of rows) {
    const look = { "data-mark": mark, class: { "+": "added", "−": "removed" }[mark] ?? "" };
    lines.append(element("span", look, ...(text.length > 1000 ? [text] : text.split(TOKEN).map(token))));
  }
  return lines;
}

// By the longest common subsequence. Lines are numbers, and equal numbers are equal lines.
function diff(before, after) {
  const row = (mark) => (line) => [mark, run.lines[line]];
  if (before.length * after.length > LARGEST_DIFF) return [...before.map(row("−")), ...after.map(row("+"))];
  const common = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      common[i][j] = before[i] === after[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const rows = [];
  for (let i = 0, j = 0; i < before.length || j < after.length; ) {
    if (before[i] === after[j]) rows.push(row("")(before[i++])), j++;
    else if (i < before.length && (j === after.length || common[i + 1][j] >= common[i][j + 1])) rows.push(row("−")(before[i++]));
    else rows.push(row("+")(after[j++]));
  }
  return rows;
}

function withoutUnchanged(rows) {
  const near = rows.map((_, at) => rows.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some(([mark]) => mark));
  return rows.flatMap((row, at) => (near[at] ? [row] : near[at + 1] ? [["⋯", ""]] : []));
}

for (const [index, tab] of tabs.entries()) {
  tab.addEventListener("click", () => showTab(tab.textContent));
  tab.addEventListener("keydown", (event) => {
    const to = { ArrowLeft: index - 1, ArrowRight: (index + 1) % tabs.length, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    tabs.at(to).focus();
    showTab(tabs.at(to).textContent);
  });
}
