import { get, session } from "../api.js";
import { chart, SPAN } from "../chart.js";
import { h, reconcile, redraw } from "../dom.js";
import { bandwidth, count, duration, sentence } from "../format.js";
import { badge, heading, live, muted, notice, table, tags } from "../ui.js";

function about({ name, settings, degraded, problems, refused }) {
  const traits = [
    settings.profile,
    `priority ${settings.priority}`,
    `weight ${settings.weight}`,
    settings.reserve > 0 && `${count(settings.reserve * 100)}% reserved`,
    settings.bandwidth && bandwidth(settings.bandwidth),
    ...settings.uses.map((it) => `on ${it}`),
  ];
  const refusals = Object.entries(refused).filter(([, it]) => it).map(([why, it]) => `${count(it)} (${why})`);
  const turnedAway = refusals.length > 0 && h("span.muted.end", {}, `Refused: ${refusals.join(", ")}`);
  const title = [h("h2", {}, name), badge(degraded ? "degraded" : "ok")];
  return [h("div.row", {}, title, tags(traits.filter(Boolean)), turnedAway), problems.map((it) => notice("warn", sentence(it)))];
}

function sliceCard() {
  const head = h("div.stack");
  const charts = [
    chart("Latency", { median: (it) => it.latency?.p50, p95: (it) => it.latency?.p95 }, duration, 0.01),
    chart("Tasks", { working: (it) => it.busy, queued: (it) => it.queued }, count, 4),
  ];
  let samples = [];
  const show = ({ name, settings, degraded, problems, refused, ...sample }) => {
    const at = Date.now();
    samples = [...samples.filter((it) => at - it.at <= SPAN), { ...sample, at }];
    redraw(head, { name, settings, degraded, problems, refused }, about);
    for (const it of charts) it.show(samples);
  };
  return { element: h("section.card", {}, head, h("div.charts", {}, charts.map((it) => it.element))), show };
}

export function slicesPage({ signal }) {
  const slices = h("div.stack");
  const services = table({
    Service: (it) => h("strong", {}, it.name),
    Driver: (it) => it.driver,
    Offers: (it) => it.offer?.summary,
    "Reserved for": (it) => tags(it.reservations.map(({ holder }) => holder)),
    Status: (it) => badge(it.status),
  });
  const below = h("section.stack", {}, h("h2", {}, "Services"), services.element);
  let cards = new Map();
  const page = live(signal, 1000, async (show) => {
    const found = await get("api/infrastructure", { signal });
    cards = new Map(found.slices.map(({ name }) => [name, cards.get(name) ?? sliceCard()]));
    for (const it of found.slices) cards.get(it.name).show(it);
    reconcile(slices, [...cards.keys()], (name) => cards.get(name).element);
    services.show(found.services);
    below.hidden = !found.services.length;
    show(slices, below);
  });
  const whose = session.admin ? "Each slice's share" : "Your slice's share";
  return [heading("Slices", `${whose} of the agents and the gateway, drawn while this page is open.`), page];
}
