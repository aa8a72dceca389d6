import { get } from "../api.js";
import { h, redraw } from "../dom.js";
import { ago, bytes, count, sentence } from "../format.js";
import { badge, card, empty, facts, heading, list, live, muted, notice } from "../ui.js";

function peer(it) {
  return card(
    [it.name, badge(it.state)],
    it.problem && notice("bad", sentence(it.problem)),
    facts([
      ["Address", h("span.mono", {}, it.url)],
      ["Identity", it.origin && h("span.mono", {}, it.origin)],
      ["Agents", count(it.entries)],
      ["Last heard", it.heard_at ? ago(it.heard_at) : "never"],
      ["Lease ends", it.lease_ends_at && ago(it.lease_ends_at)],
      ["Received", bytes(it.received_bytes)],
      ["Refused", it.refused > 0 && [count(it.refused), h("p.muted", {}, it.last_refusal)]],
    ]),
  );
}

export function peersPage({ signal }) {
  const [peers, own] = [list("div.grid", peer), h("p")];
  const advice = ["Name another Sova under ", h("code", {}, "peers"), " in sova.yaml, and its federated agents appear here."];
  const none = empty("peers", "No peers", advice);
  const page = live(signal, 3000, async (show) => {
    const found = await get("api/peers", { signal });
    peers.show(found.peers);
    redraw(own, found.origin, (it) => muted("This node is ", h("span.mono", {}, it)));
    show(found.peers.length ? peers.element : none, own);
  });
  return [heading("Peers", "Other Sovas, whose agents this one serves as name@peer."), page];
}
