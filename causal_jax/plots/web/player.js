// The player's controls, which redraw the scenes and the timeline.

const MOST_OPTIONS = 2000, MOST_LISTED = 30, MILLISECONDS = 80, NARROWEST = 200;

async function startPlayer({stretches, colours}, packed) {
  let stretch, scenes, lanes, timer = null, focus = -1;

  function show(step = +$("step").value) {
    const {names, numbers, panels: [found]} = stretch;
    $("step").value = step;
    $("step").setAttribute("aria-valuetext", $("number").textContent = `step ${numbers[step]}`);
    const view = {step, focus, follows: $("camera").value === "follow", zoom: +$("zoom").value, colours};
    for (const scene of scenes) scene.places = drawScene(scene.svg, scene.width, stretch, scene.panel, view);
    lanes.show(step);
    const now = found ? edgesAt(found, step, focus) : [], more = now.length - MOST_LISTED;
    const listed = now.slice(0, MOST_LISTED).map(i => [found.rows.cause[i], found.rows.effect[i]].map(who => shorten(names[who], 40)).join("\u00a0→\u00a0"));
    $("now").textContent = `Edges at this step: ${listed.join(", ") || "none"}${more > 0 ? `, and ${more} more` : ""}.`;
  }

  function layOut() {
    const chosen = chooseLanes(stretch, focus);
    $("about-lanes").textContent = chosen.about;
    lanes = drawLanes($("lanes"), Math.max(NARROWEST, $("timeline").clientWidth), stretch, chosen);
    for (const scene of scenes) scene.width = Math.max(NARROWEST, scene.svg.parentNode.clientWidth - 2);
    show();
  }

  function setFocus(who) {
    focus = who;
    const listed = [...new Set([who, ...stretch.names.slice(0, MOST_OPTIONS).keys()])].filter(i => i >= 0);
    listed.sort((a, b) => byName(stretch.names[a], stretch.names[b]));
    $("focus").replaceChildren(new Option("all", -1), ...listed.map(i => new Option(shorten(stretch.names[i], 40), i)));
    $("focus").value = who;
    layOut();
  }

  function addScene(panel) {
    const figure = add($("scenes"), "figure"), title = shorten(panel.title, 40), {axes} = stretch.space;
    const scene = {panel, svg: add(figure, "svg", {role: "img", "aria-label": `One frame, with the ${title} edges`})};
    const caption = add(figure, "figcaption");
    add(caption, "b", {}, `The ${title} edges. `);
    if (panel === stretch.panels[0])
      caption.append(`A red arrow runs from cause to effect${panel.largest ? ", and is bolder the greater its influence" : ""}. `,
        axes ? "A black tip shows where an object heads, and a grey trail where it has been. " : "The objects have no position, so they sit on a ring. ",
        "Click on one to focus on it. Names show where there is room.");
    offer(figure, "frame", scene.svg);
    scene.svg.onclick = ({clientX, clientY}) => {
      const {left, top} = scene.svg.getBoundingClientRect();
      const away = ([, [x, y]]) => Math.hypot(left + x - clientX, top + y - clientY);
      const [nearest] = [...scene.places].filter(place => away(place) < 24).sort((a, b) => away(a) - away(b));
      setFocus(nearest && nearest[0] !== focus ? nearest[0] : -1);
    };
    return scene;
  }

  async function choose() {
    const index = $("episode").selectedIndex, opened = await openStretch(packed[index]);
    if (index !== $("episode").selectedIndex) return;  // A later choice has overtaken this one.
    const kept = opened.names.indexOf(stretch?.names[focus]);
    stretch = opened;
    $("scenes").replaceChildren();
    scenes = stretch.space ? stretch.panels.map(addScene) : [];
    for (const control of document.querySelectorAll(".spatial")) control.hidden = !stretch.space?.axes;
    if (stretch.space) {
      const {whole, usual} = stretch.sizes = measure(stretch), size = box => Math.max(box.width, box.height);
      // A group that keeps together is followed, and passers-by are not.
      const stay = 2 * stretch.rows.who.length > stretch.names.length * stretch.numbers.length;
      $("camera").value = stay && size(whole) > 3 * size(usual) ? "follow" : "scene";
    }
    // The first frame to show has a trail behind it and, if any has, an edge.
    const last = $("step").max = stretch.numbers.length - 1, frames = stretch.panels[0]?.frames ?? [];
    const start = Math.min(TRAIL, last >> 1), later = frames.findIndex((edges, step) => step >= start && edges.length);
    $("step").value = later >= 0 ? later : Math.max(0, frames.findLastIndex(edges => edges.length));
    setFocus(kept);
    $("player").dataset.episode = index;
  }

  $("episode").append(...stretches.map(title => new Option(shorten(title, 80))));
  $("episode").onchange = choose;
  $("focus").onchange = () => { focus = +$("focus").value; layOut(); };
  for (const id of ["step", "zoom", "camera"]) $(id).oninput = () => show();
  $("play").onclick = () => {
    timer = timer ? clearInterval(timer) : setInterval(() => show((+$("step").value + 1) % stretch.numbers.length), MILLISECONDS);
    $("play").textContent = timer ? "Pause" : "Play";
  };
  $("lanes").onclick = event => show(lanes.stepAt(event.clientX - $("lanes").getBoundingClientRect().left));
  offer($("timeline"), "timeline", $("lanes"));
  await choose();
  addEventListener("resize", layOut);
}
