// A small line chart of the last minutes.

import { fill, h, svg } from "./dom.js";
import { duration } from "./format.js";

export const SPAN = 120_000;
const SPANS = [15_000, 30_000, 60_000, SPAN]; // The chart widens as it gathers samples.
const MAX_GAP = 6000;

/** The least of 2, 4, 10, 20, 40 and so on that is not below `value`, so that its half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 10].find((it) => it * power >= value);
}

/** The line breaks where nothing was measured. */
function trace(samples, read, top, now, span) {
  const steps = samples.map((it, at) => {
    if (read(it) == null) return "";
    const before = samples[at - 1];
    const joins = before && read(before) != null && it.at - before.at < MAX_GAP;
    const point = `${(100 * (1 - (now - it.at) / span)).toFixed(2)} ${(100 * (1 - read(it) / top)).toFixed(2)}`;
    return joins ? `L${point}` : `M${point}h0`;
  });
  return steps.join("");
}

/** `series` maps each label to a function that reads its value from a sample. `least` is the lowest top of the scale. */
export function chart(title, series, format, least) {
  const lines = Object.entries(series);
  const [legend, scale] = [h("span.legend"), h("div.scale", { "aria-hidden": "true" })];
  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  const [since, quiet] = [h("span"), h("div.quiet", {}, "No calls lately")];
  const times = h("div.times", { "aria-hidden": "true" }, since, h("span", {}, "now"));
  const show = (samples) => {
    const latest = samples.at(-1);
    const span = SPANS.find((it) => latest.at - samples[0].at <= it);
    fill(since, `${duration(span / 1000)} ago`);
    quiet.hidden = samples.some((it) => lines.some(([, read]) => read(it) != null));
    const top = ceiling(Math.max(least, ...lines.flatMap(([, read]) => samples.map((it) => read(it) ?? 0))));
    const value = (read) => (read(latest) == null ? "–" : format(read(latest)));
    fill(legend, lines.map(([label, read], at) => h(`span.series-${at}`, {}, `${label} `, h("strong", {}, value(read)))));
    fill(scale, [top, top / 2].map((it) => h("span", {}, format(it))), h("span", {}, "0"));
    const paths = lines.map(([, read], at) => svg(`path.series-${at}`, { d: trace(samples, read, top, latest.at, span) }));
    fill(plot, svg("path.rules", { d: "M0 0h100M0 50h100M0 100h100" }), paths.reverse());
  };
  return { element: h("figure.chart", {}, h("figcaption", {}, h("span", {}, title), legend), scale, h("div.plot", {}, plot, quiet), times), show };
}
