import { get, path } from "../api.js";
import { fill, h, redraw, svg } from "../dom.js";
import { ago, bandwidth, duration, plural, sentence } from "../format.js";
import * as ui from "../ui.js";

const MAX_MEMBERS = 4;
const MAX_CHANGES = 10;
const MAX_MISSED = 3;
const ANYONE = "Any caller";

/** The boxes of each layer, in rows, and the lines between them. A box names the ids that it leads `to`. */
function layout({ name, plan, calls, objectives, applications, callers }, infrastructure) {
  const roles = Object.entries(plan.roles).map(([role, { members, slice, problem }]) => ({
    id: `role ${role}`,
    title: h("a", { href: path`#/agents/${`${name}.${role}`}` }, role),
    tone: problem ? "bad" : objectives.some((it) => it.role === role && it.met === false) ? "warn" : "good",
    isBusy: calls[role]?.calls > 0,
    lines: [
      calls[role]?.latency != null ? `${duration(calls[role].latency)} · ${plural(calls[role].calls, "call")}` : "no calls lately",
      h("ul", {}, members.slice(0, MAX_MEMBERS).map((it) => h("li", { title: it.reason }, ui.agentLink(it.agent), it.binding || it.protocol))),
      members.length > MAX_MEMBERS && `and ${members.length - MAX_MEMBERS} more`,
      !members.length && "unfilled",
    ],
    to: [`slice ${slice}`],
  }));
  const used = new Set(Object.values(plan.roles).map((it) => it.slice));
  const slices = infrastructure.slices.filter((it) => used.has(it.name));
  const services = infrastructure.services.filter(({ name }) => slices.some((it) => it.settings.uses.includes(name)));
  const user = (title, kind) => ({ title, tone: "plain", lines: [kind], to: roles.map((it) => it.id) });
  const users = [...applications.map((it) => user(ui.agentLink(it), "application")), ...callers.map((it) => user(it, "caller"))];
  const slice = ({ name, settings, busy, queued, degraded }) => ({
    id: `slice ${name}`,
    title: h("a", { href: "#/slices" }, name),
    tone: degraded ? "warn" : "good",
    lines: [`${settings.profile ?? "slice"} · ${busy}\u00a0working · ${queued}\u00a0queued`],
    to: settings.uses.map((it) => `service ${it}`),
  });
  const service = ({ name, driver, status, offer }) => ({
    id: `service ${name}`,
    title: name,
    tone: ui.toneOf(status),
    lines: [[driver, offer?.bandwidth && bandwidth(offer.bandwidth), status].filter(Boolean).join(" · ")],
    to: [],
  });
  return [
    ["Application", "Who calls it", [users.length ? users : [user(ANYONE, "that the policy allows")]]],
    ["Platform", "Roles, and the agents that fill them", [roles]],
    ["Infrastructure", slices.length ? "Slices and services" : "Calls stay in their callers' slices", [slices.map(slice), services.map(service)]],
  ];
}

function map(signal) {
  const [bands, wires] = [h("div"), svg("svg.wires", { "aria-hidden": "true" })];
  const sheet = h("div.sheet", {}, wires, bands);
  let boxes = [];
  const connect = () => {
    const origin = sheet.getBoundingClientRect();
    const end = (box, side) => {
      const at = box.element.getBoundingClientRect();
      return [at.x + at.width / 2 - origin.x, at[side] - origin.y];
    };
    const wire = (from, to) => {
      const [[x1, y1], [x2, y2]] = [end(from, "bottom"), end(to, "top")];
      const d = `M${x1} ${y1}C${x1} ${(y1 + y2) / 2} ${x2} ${(y1 + y2) / 2} ${x2} ${y2}`;
      return svg(from.isBusy || to.isBusy ? "path.flowing" : "path", { d });
    };
    fill(wires, boxes.map((from) => boxes.filter((it) => from.to.includes(it.id)).map((to) => wire(from, to))));
  };
  const resizing = new ResizeObserver(connect);
  resizing.observe(sheet);
  signal.addEventListener("abort", () => resizing.disconnect());
  const box = (it) => (it.element = h(`div.box.${it.tone}`, {}, h("strong", {}, it.title), it.lines.map((line) => line && h("div", {}, line))));
  const band = ([name, about, rows]) =>
    h("section.band", {}, h("header", {}, h("h3", {}, name), h("p", {}, about)), h("div.rows", {}, rows.map((row) => h("div", {}, row.map(box)))));
  const draw = (data) => {
    const layers = layout(...data);
    boxes = layers.flatMap(([, , rows]) => rows.flat());
    requestAnimationFrame(connect);
    return layers.map(band);
  };
  return { element: h("div.map", { role: "group", "aria-label": "Map" }, sheet), show: (...data) => redraw(bands, data, draw) };
}

const shortfall = (it) => `${it.role || "The system"} misses its objective for ${it.name}: ${it.measured_text}, against ${it.target_text}`;

function history(changes) {
  const item = (it) => h("li", {}, h("p", {}, sentence(it.why), " ", ui.muted(ago(it.at))), it.changes.map((line) => h("p.mono.muted", {}, line)));
  return ui.card("Latest changes", h("ul.divided", {}, changes.map(item)));
}

export function systemsPage({ name, signal }) {
  const [chooser, problems, changes, drawing] = [h("div.row"), h("div.stack"), h("div"), map(signal)];
  const objectives = ui.table({
    Objective: (it) => [h("strong", {}, it.role || "system"), " ", ui.muted(it.name)],
    Target: (it) => it.target_text,
    Measured: (it) => it.measured_text,
    State: (it) => ui.badge({ true: "met", false: "missed" }[it.met] ?? "unknown"),
  });
  const columns = h("div.columns", {}, objectives.element, changes);
  const advice = ["A system names roles and what it expects of them. Make one with ", h("code", {}, "sova apply FILE"), "."];
  const none = ui.empty("systems", "No systems", advice);
  const missing = ui.empty("systems", "There is no such system", h("a", { href: "#/systems" }, "See the others"));
  const page = ui.live(signal, 2000, async (show) => {
    const [{ systems }, infrastructure] = await Promise.all([get("api/systems", { signal }), get("api/infrastructure", { signal })]);
    const system = name ? systems.find((it) => it.name === name) : systems[0];
    if (!system) return show(systems.length ? missing : none);
    const choice = ([name, status, isShown]) => h("a.button", { href: path`#/systems/${name}`, "aria-current": isShown && "true" }, name, ui.badge(status));
    redraw(chooser, systems.map((it) => [it.name, it.status, it === system]), (all) => all.map(choice));
    const missed = system.objectives.filter((it) => it.met === false).slice(0, MAX_MISSED).map(shortfall);
    redraw(problems, system.problems.length ? system.problems : missed, (all) => all.map((it) => ui.notice("warn", ui.prose(it))));
    redraw(changes, system.history.slice(-MAX_CHANGES).reverse(), history);
    objectives.show(system.objectives);
    drawing.show(system, infrastructure);
    show(chooser, problems, drawing.element, columns);
  });
  return [ui.heading("Systems", "Each system across the three layers, as it runs now."), page];
}
