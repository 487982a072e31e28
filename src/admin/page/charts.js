// The ring and the chart of rates.

import { byId, count, duration, html, largest, percent, rate, show, sum, svg } from "./view.js";

const SLICES_MAX = 120;

function point(turn, radius) {
  const angle = 2 * Math.PI * turn;
  return `${(radius * Math.sin(angle)).toFixed(2)} ${(-radius * Math.cos(angle)).toFixed(2)}`;
}

// In two halves, since one arc cannot close a circle.
function arc(from, to, radius) {
  const sweep = (turn) => `A${radius} ${radius} 0 0 1 ${point(turn, radius)}`;
  return `M${point(from, radius)}${sweep((from + to) / 2)}${sweep(to)}`;
}

const pointedClass = (name, pointed) => (pointed && pointed.name !== name ? "faded" : "");

function drawOwners(owners, pool, pointed) {
  show("ring-owners", ...owners.map((name, index) => {
    const backend = pool.byName.get(name);
    const turn = index / owners.length;
    const out = !backend || backend.state === "down" || backend.state === "drained";
    return svg("path", {
      d: `M${point(turn, 120)}L${point(turn, out ? 127 : 142)}`,
      class: `${out ? `tint-${backend?.state}` : backend.colour} ${pointedClass(name, pointed)}`,
      "data-backend": name,
    });
  }));
}

// Slices of single backends would be too thin to see in a large pool, so it gets one for each state.
function slicesOf(backends) {
  if (backends.length <= SLICES_MAX) return backends;
  return ["up", "warming", "draining"].map((state) => ({
    colour: `tint-${state}`,
    share: sum(backends.filter((backend) => backend.state === state).map((backend) => backend.share)),
  }));
}

function drawShares(pool, radius, pointed) {
  const slices = slicesOf(pool.backends).filter((slice) => slice.share > 0);
  let start = 0;
  show("ring-shares", svg("circle", { r: radius, class: "track" }), ...slices.map((slice) => {
    const gap = slice.share > 0.9999 ? 0 : Math.min(0.003, slice.share / 6);
    const d = arc(start + gap, (start += slice.share) - gap, radius);
    return svg("path", { d, class: `${slice.colour} ${pointedClass(slice.name, pointed)}`, "data-backend": slice.name });
  }));
}

function drawKey(position) {
  const marker = (turn) => `M${point(turn, 145)}L${point(turn - 0.007, 158)}L${point(turn + 0.007, 158)}Z`;
  show("ring-key", position !== undefined && svg("path", { d: marker(position) }));
}

// `owners` are those of evenly spaced positions, `pointed` is the backend under the pointer, and `position` that
// of the key that was looked up.
export function drawRing(pool, owners, pointed, position) {
  drawOwners(owners, pool, pointed);
  drawShares(pool, owners.length ? 100 : 125, pointed);
  drawKey(position);

  const serving = pool.backends.filter((backend) => backend.state === "up" || backend.share > 0).length;
  const total = count(pool.backends.length);
  const name = pointed && (pointed.name.length > 24 ? `…${pointed.name.slice(-23)}` : pointed.name);
  show("ring-figure", pointed ? percent(pointed.share) : count(serving));
  show("ring-caption", pointed ? name : `of ${total} in service`);
  show("ring-legend", owners.length
    ? `Outside: who owns each of ${owners.length} positions; short marks are out of service. Inside: share of keys.`
    : "Each backend's share of keys.");
}

// The top of an axis whose half is a round number too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

export function drawRates(history) {
  const top = roundUp(Math.max(2, 1.05 * largest([...history.requests, ...history.errors])));
  const recorded = history.requests.length * history.step_seconds;
  const span = [60, 120].find((seconds) => recorded <= seconds) ?? history.span_seconds;
  const x = (index) => 100 - (100 * (history.requests.length - 1 - index) * history.step_seconds) / span;
  const line = (values) => values.map((value, index) => `${x(index)},${100 - (100 * value) / top}`).join(" ");

  const series = ["requests", "spilled", "errors"].filter((name) => history[name].some(Boolean));
  show("chart",
    svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    ...series.flatMap((name) => [
      svg("polygon", { class: name, points: `${x(0)},100 ${line(history[name])} 100,100` }),
      svg("polyline", { class: name, points: line(history[name]) }),
    ]));
  show("chart-scale", ...[top, top / 2, 0].map((value) => html("span", {}, rate(value))));
  show("chart-times", html("span", {}, `${duration(span)} ago`), html("span", {}, "now"));

  for (const name of ["requests", "errors", "spilled"]) {
    const latest = history[name].at(-1);
    show(name, latest === undefined ? "–" : rate(latest));
    byId(name).classList.toggle("active", latest > 0);
  }
}
