// Making elements, writing numbers, and saving figures. A name only ever becomes a text node.

const $ = id => document.getElementById(id);
const INK = "#333333", RED = "#b2182b", BLUE = "#2166ac", FONT = 12;
const byName = new Intl.Collator("en", {numeric: true}).compare;
const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor(share * (values.length - 1))] ?? 0;

function add(parent, tag, attributes = {}, text = "") {
  const inSvg = tag === "svg" || parent instanceof SVGElement;
  const node = inSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

/** Empties an SVG, and makes its units pixels, so that text is one size on any screen. */
function reset(svg, width, height) {
  svg.replaceChildren();
  const attributes = {width, height, viewBox: `0 0 ${width} ${height}`, "font-family": "sans-serif", "font-size": FONT};
  for (const [name, value] of Object.entries(attributes)) svg.setAttribute(name, value);
}

/** Cuts the middle, since names often differ only at the end. XML allows no control characters. */
function shorten(name, most) {
  const letters = [...String(name).replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}\ufffe\uffff]/gu, "\ufffd")];
  if (letters.length > most) letters.splice(most >> 1, letters.length - most + 1, "…");
  return letters.join("");
}

function format(x, digits = 3) {
  if (x === null || x === undefined) return "–";
  const tiny = x !== 0 && Math.abs(x) < 1e-4;
  return (tiny ? x.toExponential(1) : String(+x.toPrecision(digits))).replace(/^-/, "−");
}

async function unpack(packed) {
  const text = atob(packed), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** A button that saves `source`, which is an SVG element or its text. */
function offer(figure, name, source) {
  add(figure, "button", {class: "save", "aria-label": `Save as SVG: ${name}`}, "Save as SVG").onclick = () => {
    const text = typeof source === "string" ? source : new XMLSerializer().serializeToString(source);
    const href = URL.createObjectURL(new Blob([text], {type: "image/svg+xml"}));
    Object.assign(document.createElement("a"), {href, download: `${name}.svg`}).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
}

function picture(figure, name, svg, alt) {
  const image = add(figure, "img", {alt, src: `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`});
  figure.prepend(image);
  offer(figure, name, svg);
  return image;
}
