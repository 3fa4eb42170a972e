// The timeline: a lane for each series, action and reward, and for each of the busiest pairs.

const MOST_CURVES = 12, MOST_PAIRS = 12, CURVE = 42, BARS = 22, AXIS = 22;
const SIGNALS = {action: "#1b7837", reward: "#b35806"};

/** What to draw, with a sentence about it. With a focus, its own pairs and the series in them. */
function chooseLanes({names, rows, tracks, panels, signals, low, quantum, numbers}, focus) {
  const [found, truth] = panels, mine = ({cause, effect}) => focus < 0 || cause === focus || effect === focus;
  const all = [...found?.pairs.values() ?? []].filter(mine).sort((a, b) => b.total - a.total);
  const pairs = all.slice(0, MOST_PAIRS), about = [];
  let curves = [];
  if (rows.value) {
    const linked = [focus, ...all.flatMap(pair => [pair.cause, pair.effect])].filter(who => who >= 0);
    const chosen = [...new Set(focus < 0 ? [...linked, ...names.keys()] : linked)].slice(0, MOST_CURVES);
    curves = chosen.sort((a, b) => a - b).map(who => {
      const values = Array(numbers.length).fill(null);
      for (const i of tracks[who]) values[rows.step[i]] = low[who] + quantum[who] * rows.value[i];
      return {name: names[who], colour: BLUE, values};
    });
    about.push(`The blue curves are ${curves.length} of the ${names.length} series, each at its own scale.`);
  }
  curves.push(...signals.map(signal => ({...signal, colour: SIGNALS[signal.kind]})));
  about.push(...new Set(signals.map(({kind}) => kind === "action" ? "The action is green." : "The reward is orange.")));
  if (!pairs.length) about.push("No edge was found here.");
  else {
    about.push(`Red bars mark the steps with an edge${found.largest ? `, and are taller the greater its influence` : ""}.`);
    if (truth) about.push(`Black marks beneath are the ${shorten(truth.title, 20)} edges.`);
    if (all.length > pairs.length) about.push(`These are the ${pairs.length} busiest of ${all.length} pairs. Choose a focus to see others.`);
  }
  return {curves, pairs, about: about.join(" ")};
}

/** Returns `show`, which moves the cursor to a step, and `stepAt`, which finds the step at a pixel. */
function drawLanes(svg, width, {names, numbers, panels: [found, truth]}, {curves, pairs}) {
  const letters = width < 500 ? 7 : 14, last = numbers.length - 1;
  const titles = pairs.map(({cause, effect}) => `${shorten(names[cause], letters)} → ${shorten(names[effect], letters)}`);
  const texts = curves.map(({name}) => shorten(name, 2 * letters));
  const left = Math.min(width / 2, 12 + Math.max(curves.length ? 66 : 20, ...[...titles, ...texts].map(textWidth)));
  const stride = (width - left - 4) / (last + 1), x = step => left + (step + .5) * stride;
  const height = CURVE * curves.length + BARS * pairs.length + AXIS + 4;
  reset(svg, width, height);
  const write = (y, words, fill = INK) => add(svg, "text", {x: left - 8, y, "text-anchor": "end", fill}, words);
  const floor = y => add(svg, "path", {d: `M${left} ${y}H${width}`, stroke: "#ddd"});

  const readings = curves.map(({values, colour}, lane) => {
    const top = CURVE * lane, known = values.filter(value => value !== null);
    const low = quantile(known, 0), range = quantile(known, 1) - low || 1;
    const d = values.map((value, step) => value === null ? ""
      : `${(values[step - 1] ?? null) === null ? "M" : "L"}${point(x(step), top + CURVE - 6 - (CURVE - 10) * (value - low) / range)}h0`);
    floor(top + CURVE - 1);
    add(svg, "path", {d: d.join(""), class: "curve", fill: "none", stroke: colour, "stroke-width": 1.3, "stroke-linecap": "round"});
    write(top + 18, texts[lane]);
    return write(top + 33, "", colour);
  });

  const wide = Math.max(1, stride).toFixed(2), bar = (step, y, tall) => `M${point(x(step) - wide / 2, y)}v${-tall.toFixed(1)}h${wide}V${y}z`;
  const tallest = pairs.reduce((most, {edges}) => edges.reduce((top, i) => Math.max(top, found.share(i)), most), 1e-9);
  pairs.forEach(({key, edges}, lane) => {
    const y = CURVE * curves.length + BARS * (lane + 1) - 2;
    floor(y);
    const d = edges.map(i => bar(found.rows.step[i], y, 1.5 + (BARS - 8) * found.share(i) / tallest));
    add(svg, "path", {d: d.join(""), class: "bars", fill: RED});
    const marks = truth?.pairs.get(key)?.edges.map(i => bar(truth.rows.step[i], y + 4, 3));
    if (marks) add(svg, "path", {d: marks.join(""), fill: "#000"});
    write(y - 3, titles[lane]);
  });

  const ticks = Math.max(1, Math.min(5, Math.floor((width - left) / (40 + textWidth(String(numbers[last]))))));
  for (const step of new Set(Array.from({length: ticks + 1}, (_, i) => Math.round(i * last / ticks))))
    add(svg, "text", {x: x(step), y: height - 6, fill: "#555", "text-anchor": step === last ? "end" : step ? "middle" : "start"}, numbers[step]);
  const cursor = add(svg, "path", {stroke: INK});
  return {
    show(step) {
      cursor.setAttribute("d", `M${x(step)} 0V${height - AXIS}`);
      readings.forEach((reading, lane) => reading.textContent = format(curves[lane].values[step], 4));
    },
    stepAt: pixel => Math.max(0, Math.min(last, Math.floor((pixel - left) / stride))),
  };
}
