// Tables that can be searched and sorted, and show only their first rows.

const FIRST_ROWS = 12, MORE_ROWS = 100;

function toRows({columns}) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, i) => Object.fromEntries(names.map(name => [name, columns[name][i]])));
}

const text = (title, key = title) => ({title, key, isText: true, show: row => shorten(row[key], 200)});
const number = (title, key = title, digits = 3) => ({title, key, show: row => format(row[key], digits)});
const count = (title, key = title) => ({title, key, show: row => row[key]?.toLocaleString("en") ?? "–"});
const decimal = (x, places) => x === null ? "–" : (+x.toFixed(places)).toFixed(places).replace("-", "−");
const fixed = (key, places) => ({title: key, key, show: row => decimal(row[key], places)});
const interval = places => ({title: "95% interval", key: "low", show: row => `${decimal(row.low, places)} to ${decimal(row.high, places)}`});
/** So many decimal places give the largest of `values` about three digits. */
const placesFor = values => Math.max(1, Math.min(8, Math.ceil(1.7 - Math.log10(quantile(values, 1) || 1))));

function table(parent, name, rows, columns, {total = rows.length, isFaint = () => false} = {}) {
  const long = rows.length > FIRST_ROWS, names = columns.filter(column => column.isText);
  const search = long && add(add(add(parent, "div", {class: "controls"}), "label", {}, "Find"), "input", {type: "search"});
  const element = add(add(parent, "div", {class: "scroll"}), "table", {"aria-label": name});
  const head = add(add(element, "thead"), "tr"), body = add(element, "tbody");
  const foot = add(parent, "div", {class: "controls note"}), status = add(foot, "output");
  const more = add(foot, "button", {}, "Show more");
  let most = FIRST_ROWS;

  function draw() {
    const sought = search ? search.value.toLowerCase() : "";
    const having = test => rows.filter(row => names.some(({key}) => test(String(row[key]).toLowerCase())));
    // "1" is a whole name, and should not find 10 and 21 as well.
    const exact = sought ? having(name => name === sought) : rows;
    const found = exact.length ? exact : having(name => name.includes(sought));
    body.replaceChildren();
    for (const row of found.slice(0, most)) {
      const line = add(body, "tr", {class: isFaint(row) ? "faint" : ""});
      for (const {show, isText} of columns) add(line, "td", isText ? {class: "text", title: show(row)} : {}, show(row));
    }
    const cut = total > rows.length ? ` The .csv file has all ${total.toLocaleString("en")}.` : "";
    status.textContent = `${Math.min(most, found.length)} of ${found.length.toLocaleString("en")} rows.${cut}`;
    foot.hidden = !long;
    more.hidden = found.length <= most;
  }

  for (const {title, key, isText} of columns) {
    const cell = add(head, "th", {scope: "col", class: isText ? "text" : ""});
    add(cell, "button", {}, title).onclick = () => {
      const order = cell.getAttribute("aria-sort"), up = order ? order === "descending" : isText;
      for (const other of head.children) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", up ? "ascending" : "descending");
      rows.sort((a, b) => (up ? 1 : -1) * (isText ? byName(a[key], b[key]) : a[key] - b[key]));
      draw();
    };
  }
  if (search) search.oninput = draw;
  more.onclick = () => { most += MORE_ROWS; draw(); };
  draw();
}
