// The ring, the chart of rates, and the skyline of a large pool.

import { byId, count, html, isOut, largest, percent, rate, show, sum, svg } from "./view.js";

const SLICES_MAX = 120;
const COLUMNS_MAX = 250;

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
const markColour = (backend) => (isOut(backend) ? `tint-${backend.state}` : backend.colour);

function drawOwners(owners, pool, pointed) {
  show("ring-owners", ...owners.map((name, index) => {
    const backend = pool.byName.get(name);
    const turn = index / owners.length;
    return backend && svg("path", {
      d: `M${point(turn, 120)}L${point(turn, isOut(backend) ? 127 : 142)}`,
      class: `${markColour(backend)} ${pointedClass(name, pointed)}`,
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
    return svg("path", {
      d,
      class: `${slice.colour} ${pointedClass(slice.name, pointed)}`,
      "data-backend": slice.name,
    });
  }));
}

// A key gets a pin in its owner's colour, since the mark next to it is that of another position.
function drawKey(pool, route) {
  const owner = route?.position === undefined ? undefined : pool.byName.get(route.owner);
  const pin = (turn) => `M${point(turn, 116)}L${point(turn - 0.011, 156)}L${point(turn + 0.011, 156)}Z`;
  show("ring-key", owner && svg("path", { d: pin(route.position), class: markColour(owner) }));
}

// `owners` are those of evenly spaced positions, `pointed` is the backend under the pointer, and `route` the
// answer to a lookup.
export function drawRing(pool, owners, pointed, route) {
  drawOwners(owners, pool, pointed);
  drawShares(pool, owners.length ? 100 : 125, pointed);
  drawKey(pool, route);

  const serving = pool.backends.filter((backend) => backend.state === "up" || backend.share > 0).length;
  const total = count(pool.backends.length);
  const name = pointed && (pointed.name.length > 24 ? `…${pointed.name.slice(-23)}` : pointed.name);
  show("ring-figure", pointed ? percent(pointed.share) : count(serving));
  show("ring-caption", pointed ? name : `of ${total} in service`);
  show("ring-legend", owners.length
    ? `Outside: who owns each of ${owners.length} positions; short marks are out of service. Inside: share of keys.`
    : "Each backend's share of keys.");
}

const busiest = (backends) => backends.reduce((best, each) => (each.traffic > best.traffic ? each : best));

// A column stands for one backend, or for the busiest of a few neighbours. Under it is a mark if any is not up.
export function drawSkyline(backends) {
  const size = Math.ceil(backends.length / COLUMNS_MAX);
  const groups = Array.from({ length: Math.ceil(backends.length / size) },
    (_, index) => backends.slice(index * size, (index + 1) * size));
  const top = busiest(backends);
  const step = 1000 / groups.length;
  const column = (index, { name }, colour, y, height) => svg("rect",
    { x: index * step, y, width: 0.75 * step, height, class: colour, "data-backend": name }, svg("title", {}, name));

  show("skyline-bars", ...groups.flatMap((group, index) => {
    const height = 2 + 78 * (busiest(group).traffic / top.traffic || 0);
    const troubled = group.find(({ state }) => state === "down") ?? group.find(({ state }) => state !== "up");
    return [
      column(index, busiest(group), "tint-up", 80 - height, height),
      troubled && column(index, troubled, `tint-${troubled.state}`, 85, 15),
    ];
  }));
  show("skyline-caption", "Traffic across the pool; marks below are backends that are not up. Click to find one.",
    top.traffic > 0 && ` The busiest is ${top.name}, with ${percent(top.traffic)}.`);
}

// The top of an axis whose half is a round number too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((factor) => factor * power >= value);
}

export function drawRates(history) {
  const top = roundUp(Math.max(2, 1.05 * largest([...history.requests, ...history.errors])));
  const span = Math.max(30, (history.requests.length - 1) * history.step_seconds);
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
  const start = span < 120 ? `${span} s ago` : `${rate(span / 60)} min ago`;
  show("chart-times", html("span", {}, start), html("span", {}, "now"));

  for (const name of ["requests", "errors", "spilled"]) {
    const latest = history[name].at(-1);
    show(name, latest === undefined ? "–" : rate(latest));
    byId(name).classList.toggle("active", latest > 0);
  }
}
