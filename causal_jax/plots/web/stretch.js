// One stretch of a recording, as playback.py packs it. Rows are in the order of object, then step.

function sumUp(columns) {
  return Object.fromEntries(Object.entries(columns).map(([name, differences]) => {
    let sum = 0;
    return [name, Int32Array.from(differences, difference => sum += difference)];
  }));
}

/** For each of so many values, the indices at which `column` has it. */
function group(column, values) {
  const groups = Array.from({length: values}, () => []);
  column.forEach((value, index) => groups[value].push(index));
  return groups;
}

async function openStretch(packed) {
  const stretch = await unpack(packed), steps = stretch.numbers.length, rows = stretch.rows = sumUp(stretch.rows);
  stretch.frames = group(rows.step, steps);
  stretch.tracks = group(rows.who, stretch.names.length);
  for (const panel of stretch.panels) {
    const {cause, effect, step, strength} = panel.rows = sumUp(panel.rows);
    panel.share = index => (strength[index] / panel.levels) ** 2;  // Of the largest influence.
    panel.frames = group(step, steps);
    panel.pairs = new Map();
    step.forEach((_, index) => {
      const key = cause[index] * stretch.names.length + effect[index];
      if (!panel.pairs.has(key)) panel.pairs.set(key, {key, cause: cause[index], effect: effect[index], total: 0, edges: []});
      const pair = panel.pairs.get(key);
      pair.total += panel.share(index);
      pair.edges.push(index);
    });
  }
  return stretch;
}

/** The indices of a panel's edges at one step, the strongest first. With a focus, only its own. */
function edgesAt({frames, rows}, step, focus) {
  return frames[step].filter(i => focus < 0 || rows.cause[i] === focus || rows.effect[i] === focus)
    .sort((a, b) => rows.strength[b] - rows.strength[a]);
}
