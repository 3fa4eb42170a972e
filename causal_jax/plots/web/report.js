// Fills the page's sections from what page.py has packed.

const VERDICTS = {
  interaction: "They interact",
  no_interaction: "No evidence of interaction",
  common_cause: "A common cause moves them",
  too_little_data: "Too little data to say",
  poor_fit: "The model fits too poorly to trust",
};
const STAND_INS = {
  no_edges: "No others at all",
  other_times: "The others as they were at other times",
  other_episodes: "The others of another episode",
  other_senders: "Other objects of the same frame",
  state_alone: "The same others, without lasting links",
};

/** Removes the prose that does not apply to this run. */
function prune(run) {
  const views = new Set(run.rule?.map(panel => panel.view)), names = new Set(run.leaders?.columns.name);
  const has = {
    ...run,
    ...Object.fromEntries([...views].map(view => [view, true])),
    isDoubtful: run.verdict !== "interaction",
    hasGains: Object.keys(run.gains ?? {}).length,
    hasTypes: run.types?.total > 1,
    hasSeriesLinks: run.seriesLinks?.length,
    hasSignals: run.seriesLinks?.some(link => !names.has(link.cause) || !names.has(link.effect)),
    hasRule: views.size,
    hasMaps: views.has("bearing") || views.has("heading"),
    hasMoreRules: run.rulePanels > run.rule?.length,
  };
  for (const node of document.querySelectorAll("[data-if]")) if (!has[node.dataset.if]) node.remove();
  for (const node of document.querySelectorAll("[data-unless]")) if (has[node.dataset.unless]) node.remove();
  for (const node of document.querySelectorAll("[data-text]")) node.textContent = run[node.dataset.text] ?? "";
}

function showEvidence({errors, variables, gains}) {
  if (errors) picture($("errors"), "errors", errors, "Held-out error of the model and of simpler forecasts");
  if (variables) picture($("variables"), "variables", variables, "Held-out error of each variable");
  const rows = Object.entries(gains).map(([name, {value, standard_error: error}]) =>
    ({name: STAND_INS[name] ?? name, value, sigmas: error ? value / error : null}));
  if (rows.length)
    table($("gains"), "Gains", rows, [text("stand-in", "name"), number("gain", "value", 2), number("standard errors", "sigmas", 2)]);
}

function showNetwork(run) {
  const q = {title: "q-value", key: "q_value", show: ({q_value}) => q_value !== null && q_value < 1e-9 ? "< 1e-9" : format(q_value, 2)};
  picture($("graph"), "network", run.graph, "The links as a graph. The table of pairs lists them.");
  const matrix = picture($("matrix"), "matrix", run.matrix.svg, "The pairs as a matrix. The table of pairs lists them.");
  const {names, box} = run.matrix, cells = toRows(run.matrix.pairs), places = placesFor(run.pairs.columns.influence);
  matrix.onpointermove = matrix.onpointerdown = ({offsetX, offsetY}) => {
    if (!box) return;
    const [left, bottom, width, height] = box, at = share => names[Math.floor(share * names.length)];
    const cause = at((offsetY / matrix.clientHeight - 1 + bottom + height) / height), effect = at((offsetX / matrix.clientWidth - left) / width);
    if (cause === undefined || effect === undefined) return;
    const row = cells.find(cell => cell.cause === cause && cell.effect === effect);
    $("cell").textContent = `${shorten(cause, 30)} → ${shorten(effect, 30)}: `
      + (row ? `influence ${decimal(row.influence, places)} (${interval(places).show(row)}), q-value ${q.show(row)}` : "not measured");
  };

  const columns = [text("cause"), text("effect"), fixed("influence", places), interval(places), q, count("lag"), count("steps")];
  for (const [id, name] of [["pairs", "Pairs"], ["types", "Pairs of types"]])
    if ($(id)) table($(id), name, toRows(run[id]), columns, {total: run[id].total, isFaint: row => !(row.q_value < run.linked)});
  if ($("series-links")) {
    const rows = run.seriesLinks.map(link => ({...link, does: ["lowers", "moves", "raises"][link.sign + 1]}));
    const lags = {title: "lags", key: "lag", show: row => row.lags.join(", ")};
    table($("series-links"), "The model's links", rows, [text("cause"), text("does"), text("effect"), lags, number("share of steps", "on", 2)]);
  }

  picture($("ranking"), "leaders", run.ranking, "Each lead with its interval. The table of leaders lists them.");
  const ranks = [count("rank"), text("name"), fixed("lead", 2), interval(2), fixed("given", places), fixed("received", places)];
  table($("leaders"), "Leaders", toRows(run.leaders), ranks, {total: run.leaders.total});
  $("rule").classList.toggle("curves", run.rule.every(({view}) => view === "value"));
  run.rule.forEach(({title, svg}, i) => picture(add($("rule"), "figure"), `rule-${i + 1}`, svg, title));
}

const [content, ...packed] = JSON.parse($("packed").textContent), run = await unpack(content);
prune(run);
const known = Object.hasOwn(VERDICTS, run.verdict);
$("verdict").textContent = known ? VERDICTS[run.verdict] : `Verdict: ${run.verdict}`;
$("summary").className = known ? run.verdict : "";
for (const id of ["summary", "reading", "details"]) for (const line of run[id] ?? []) add($(id), "p", {}, line);
for (const section of document.querySelectorAll("section"))
  add($("contents"), "a", {href: `#${section.id}`}, section.querySelector("h2").textContent);
if (run.gains) showEvidence(run);
if (run.graph) showNetwork(run);
if (run.curves) picture($("curves"), "training", run.curves, "Learning curves");
document.querySelector("main").hidden = false;
await startPlayer(run, packed);
