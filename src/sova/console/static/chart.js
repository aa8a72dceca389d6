// A small line chart of the last minutes.

import { fill, h, svg } from "./dom.js";

export const SPAN = 120_000;
const MAX_GAP = 6000;

/** The least of 2, 4, 10, 20, 40 and so on that is not below `value`, so that its half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 10].find((it) => it * power >= value);
}

/** The line breaks where nothing was measured. */
function trace(samples, read, top, now) {
  const steps = samples.map((it, at) => {
    if (read(it) == null) return "";
    const before = samples[at - 1];
    const joins = before && read(before) != null && it.at - before.at < MAX_GAP;
    const point = `${(100 * (1 - (now - it.at) / SPAN)).toFixed(2)} ${(100 * (1 - read(it) / top)).toFixed(2)}`;
    return joins ? `L${point}` : `M${point}h0`;
  });
  return steps.join("");
}

/** `series` maps each label to a function that reads its value from a sample. `least` is the lowest top of the scale. */
export function chart(title, series, format, least) {
  const lines = Object.entries(series);
  const [legend, scale] = [h("span.legend"), h("div.scale", { "aria-hidden": "true" })];
  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  const times = h("div.times", { "aria-hidden": "true" }, h("span", {}, "2 min ago"), h("span", {}, "now"));
  const show = (samples) => {
    const latest = samples.at(-1);
    const top = ceiling(Math.max(least, ...lines.flatMap(([, read]) => samples.map((it) => read(it) ?? 0))));
    const value = (read) => (read(latest) == null ? "–" : format(read(latest)));
    fill(legend, lines.map(([label, read], at) => h(`span.series-${at}`, {}, `${label} `, h("strong", {}, value(read)))));
    fill(scale, [top, top / 2].map((it) => h("span", {}, format(it))), h("span", {}, "0"));
    const paths = lines.map(([, read], at) => svg(`path.series-${at}`, { d: trace(samples, read, top, latest.at) }));
    fill(plot, svg("path.rules", { d: "M0 0h100M0 50h100M0 100h100" }), paths.reverse());
  };
  return { element: h("figure.chart", {}, h("figcaption", {}, h("span", {}, title), legend), scale, plot, times), show };
}
