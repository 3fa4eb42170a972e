// One frame from above: trails, edges, objects, names and a scale.

const TRAIL = 25, TRAIL_POINTS = 12_000, MOST_DRAWN = 20_000, MOST_NAMED = 100, FEW_ARROWS = 30, PAD = 30, SHADES = 4;
const STEADY = 6;  // Frames on each side, over which a moving view is smoothed.
const point = (x, y) => `${x.toFixed(1)} ${y.toFixed(1)}`;
const wrap = (difference, period) => period ? difference - period * Math.round(difference / period) : difference;

/** The middle and size of some rows. With a `trim`, it leaves out strays beyond that share at each end. */
function bounds(rows, indices, trim = 0) {
  const [[x, width], [y, height]] = [rows.x, rows.y].map(column => {
    const sorted = Int32Array.from(indices, i => column[i]).sort(), cut = Math.floor(trim * sorted.length);
    const [first, last] = [sorted.at(cut) ?? 0, sorted.at(-1 - cut) ?? 0], slack = (last - first) / 2;
    const [low, high] = [Math.max(sorted.at(0) ?? 0, first - slack), Math.min(sorted.at(-1) ?? 0, last + slack)];
    return [(low + high) / 2, high - low];
  });
  return {x, y, width, height};
}

/** The bounds of the whole stretch, and those of the group: its usual ones, and those around a step. */
function measure({rows, frames, panels}) {
  const each = frames.map(frame => frame.length ? bounds(rows, frame, .1) : null), whole = bounds(rows, [...rows.x.keys()]);
  const summed = (boxes, sum) => Object.fromEntries(Object.keys(whole).map(key => [key, sum(boxes.map(box => box[key]))]));
  const usual = summed(each.filter(Boolean), values => quantile(values, .7));
  const around = step => {
    const reach = Math.min(STEADY, step, each.length - 1 - step), near = each.slice(step - reach, step + reach + 1).filter(Boolean);
    const box = summed(near, values => values.reduce((a, b) => a + b, 0) / values.length);
    return box.width + box.height > 0 ? box : whole;
  };
  // Arrows are as strong as they are beside the stronger ones, so that one outlier dims none.
  for (const panel of panels) {
    const every = 1 + (panel.rows.step.length >> 12);
    panel.strong = quantile(panel.rows.strength.filter((_, i) => i % every === 0), .97) || 1;
  }
  return {whole, usual, around};
}

/** Draws a frame, and returns where on the screen each object is. */
function drawScene(svg, width, stretch, panel, {step, focus, follows, zoom, colours}) {
  const {rows, space, sizes} = stretch, frame = stretch.frames[step];
  const box = follows ? sizes.around(step) : sizes.whole, shape = follows ? sizes.usual : box;
  const aspect = Math.max(follows && space.axes > 1 ? .8 : .2, shape.height / shape.width || 0), tallest = Math.max(260, Math.min(560, innerHeight - 220));
  const height = Math.round(Math.min(tallest, 2 * PAD + (width - 2 * PAD) * aspect));
  const scale = 2 ** zoom * Math.min((width - 2 * PAD) / (box.width || 1), (height - 2 * PAD) / (box.height || 1));
  const focused = frame.find(i => rows.who[i] === focus), close = focused !== undefined && (follows || zoom);
  const centre = close ? {x: rows.x[focused], y: rows.y[focused]} : box;
  const screen = i => [width / 2 + scale * (rows.x[i] - centre.x), height / 2 - scale * (rows.y[i] - centre.y)];
  const inside = ([x, y]) => x > -PAD && x < width + PAD && y > -PAD && y < height + PAD;
  const places = new Map(frame.map(i => [rows.who[i], screen(i)]));
  const seen = frame.filter(i => inside(places.get(rows.who[i]))), shown = seen.slice(0, MOST_DRAWN);
  const smallest = Math.min(6, Math.max(1, .15 * Math.sqrt(width * height / shown.length)));
  const radius = Math.max(smallest, Math.min(16, scale * space.radius));
  reset(svg, width, height);

  const trails = ["", ""], length = Math.min(TRAIL, Math.floor(TRAIL_POINTS / shown.length));
  const jumps = i => Math.abs(rows.x[i] - rows.x[i - 1]) > (space.period[0] || Infinity) / 2
    || Math.abs(rows.y[i] - rows.y[i - 1]) > (space.period[1] || Infinity) / 2;
  for (const last of shown) {
    let path = `M${point(...screen(last))}`;
    for (let i = last; i > last - length && rows.who[i - 1] === rows.who[i] && rows.step[i - 1] === rows.step[i] - 1; i--)
      path += `${jumps(i) ? "M" : "L"}${point(...screen(i - 1))}`;
    trails[+(rows.who[last] === focus)] += path;
  }
  trails.forEach((d, i) => add(svg, "path", {d, class: "trails", fill: "none", stroke: i ? BLUE : "#bcc5cf", "stroke-width": 1.2}));

  const arrows = Array(SHADES).fill(""), involved = new Set([focus]);
  const faintest = focus >= 0 ? 1 : 2 * panel.rows.step.length < rows.step.length ? 2 : 0;  // Rare edges must all show.
  const endsOf = edge => [panel.rows.cause[edge], panel.rows.effect[edge]];
  const edges = edgesAt(panel, step, focus).filter(edge => endsOf(edge).some(who => inside(places.get(who))));
  // More would hide the objects. Edges of unknown influence cannot be ranked, so they all stay.
  const drawn = edges.slice(0, panel.largest && focus < 0 ? Math.max(FEW_ARROWS, 2 * shown.length) : MOST_DRAWN);
  for (const edge of drawn) {
    const ends = endsOf(edge), [from, to] = ends.map(who => places.get(who));
    const shade = Math.max(faintest, Math.min(SHADES - 1, Math.floor(SHADES * (panel.rows.strength[edge] / panel.strong) ** 2)));
    const offset = [0, 1].map(axis => wrap(to[axis] - from[axis], scale * space.period[axis]));
    arrows[shade] += arrow(to, offset, radius, Math.min(5 + shade, 1.5 * radius + 1));
    for (const who of ends) involved.add(who);
  }

  const bodies = stretch.typeNames.map(() => "");
  let noses = "";
  for (const i of shown) {
    const [x, y] = places.get(rows.who[i]), r = radius.toFixed(1), angle = -rows.heading[i] * Math.PI / 180;
    bodies[stretch.types[rows.who[i]]] += `M${point(x - r, y)}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
    const at = (turn, far) => point(x + far * Math.cos(angle + turn), y + far * Math.sin(angle + turn));
    if (rows.heading[i] >= 0) noses += `M${at(0, radius + Math.min(7, 1.2 * radius))}L${at(.6, radius)}L${at(-.6, radius)}z`;
  }
  add(svg, "path", {d: noses, class: "headings", fill: INK});
  bodies.forEach((d, type) => add(svg, "path", {d, class: "objects", fill: colours[type % colours.length], stroke: INK, "stroke-width": Math.min(.8, radius / 6)}));
  if (focused !== undefined) {
    const [cx, cy] = screen(focused);
    add(svg, "circle", {cx, cy, r: radius + 4, fill: "none", stroke: BLUE, "stroke-width": 2});
  }
  arrows.forEach((d, shade) => add(svg, "path", {d, class: "edges", fill: RED, stroke: RED, opacity: (shade + 1) / SHADES, "stroke-width": Math.min(1, radius / 5) * (.7 + .45 * shade)}));

  const named = shown.map(i => rows.who[i]).filter(who => shown.length <= MOST_NAMED || (focus >= 0 && involved.has(who)));
  named.sort((a, b) => (b === focus) - (a === focus));
  drawNames(svg, width, height, named.map(who => [stretch.names[who], ...places.get(who)]), radius);
  if (space.axes) drawScale(svg, width, height, scale / space.quantum, space.unit);
  if (stretch.typeNames.length > 1)
    stretch.typeNames.slice(0, colours.length).forEach((name, type) => {
      add(svg, "circle", {cx: 12, cy: 14 + 16 * type, r: 5, fill: colours[type], stroke: INK, "stroke-width": .6});
      add(svg, "text", {x: 22, y: 18 + 16 * type}, shorten(name, 16));
    });
  const cut = seen.length > shown.length ? `${shown.length} of ${seen.length} objects`
    : edges.length > drawn.length ? `${drawn.length} strongest of ${edges.length} edges` : "";
  add(svg, "text", {x: width - 8, y: 16, "text-anchor": "end", fill: "#555"}, cut);
  return places;
}

/** It ends at [x, y], and keeps to its right, so that an arrow the other way shows too. */
function arrow([x, y], [dx, dy], radius, head) {
  const length = Math.hypot(dx, dy) || 1, [ux, uy] = [dx / length, dy / length], aside = Math.min(3, radius / 3);
  const at = (back, right = 0) => point(x - back * ux - (aside + right) * uy, y - back * uy + (aside + right) * ux);
  const gap = Math.max(0, Math.min(radius + 1, (length - 3 * head) / 2)), neck = gap + head;
  return `M${at(length - gap)}L${at(neck)}M${at(gap)}L${at(neck, head / 2.6)}L${at(neck, -head / 2.6)}z`;
}

/** Each name goes to the first side of its object where it covers no other, or else is left out. */
function drawNames(svg, width, height, named, radius) {
  const taken = named.map(([, x, y]) => [x - radius, y - radius, x + radius, y + radius]), gap = radius + 3;
  const layer = add(svg, "g", {class: "names", stroke: "#fff", "stroke-width": 3, "stroke-linejoin": "round", "paint-order": "stroke"});
  for (const [name, x, y] of named) {
    const short = shorten(name, 14), long = textWidth(short);
    const corners = [[-long / 2, -gap - FONT], [gap, -FONT / 2], [-long / 2, gap], [-gap - long, -FONT / 2]];
    const free = corners.map(([dx, dy]) => [x + dx, y + dy, x + dx + long, y + dy + FONT]).find(([a, b, c, d]) =>
      a >= 0 && b >= 0 && c <= width && d <= height && !taken.some(([e, f, g, h]) => a < g && e < c && b < h && f < d));
    if (!free) continue;
    taken.push(free);
    add(layer, "text", {x: free[0].toFixed(1), y: (free[3] - 2).toFixed(1)}, short);
  }
}

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), {font: `${FONT}px sans-serif`});
const textWidth = text => ruler.measureText(text).width;

function drawScale(svg, width, height, pixelsInUnit, unit) {
  const most = width / 5 / pixelsInUnit, power = 10 ** Math.floor(Math.log10(most));
  const length = power * ([5, 2].find(factor => factor * power <= most) ?? 1), bar = add(svg, "g", {class: "scale"});
  add(bar, "path", {d: `M10 ${height - 14}v5h${(length * pixelsInUnit).toFixed(1)}v-5`, fill: "none", stroke: INK, "stroke-width": 1.3});
  add(bar, "text", {x: 16 + length * pixelsInUnit, y: height - 7}, `${format(length)} ${unit || (length === 1 ? "unit" : "units")}`);
}
