// What agents and callers send: text, data and files. None of it is interpreted, and nothing is fetched from elsewhere.

import { download, headersOf } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { bytes, count, pretty } from "./format.js";
import { action, code, muted, outsideLink } from "./ui.js";

const MAX_PARTS = 200;
const MAX_TEXT = 500_000;
const MAX_PREVIEW = 16 * 2 ** 20;
const MAX_TEXT_PREVIEW = 64 * 2 ** 10;
// SVG and HTML can carry script, so they are not here.
const PLAYERS = [
  [/^image\/(png|jpeg|gif|webp|avif)$/, "img"],
  [/^audio\/(mpeg|mp4|ogg|wav|webm|flac)$/, "audio"],
  [/^video\/(mp4|webm|ogg)$/, "video"],
];
const TEXTUAL = /^(text\/(plain|csv|markdown)|application\/(json|yaml))$/;
const OWN_FILES = new URL("files/", location.href).href;

const objectUrls = new FinalizationRegistry(URL.revokeObjectURL);

/** Lasts as long as `user` does. The type is always ours to choose, since such an address has the console's origin. */
function addressOf(blob, type, user) {
  const address = URL.createObjectURL(new Blob([blob], { type }));
  objectUrls.register(user, address);
  return address;
}

function saver(label, name, load) {
  const save = async () => {
    h("a", { href: addressOf(await load(), "application/octet-stream", button), download: name }).click();
  };
  const button = action(label, save, ".small");
  return button;
}

function decode(base64) {
  const binary = atob(base64);
  return new Blob([new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at))]);
}

function file(part) {
  // Control characters could make "gnp.exe" read as "exe.png".
  const name = (part.filename || "file").replace(/[\p{Cc}\p{Cf}]/gu, "\uFFFD");
  const [about, preview] = [muted(part.mediaType), h("div.preview")];
  const label = (...more) => h("div.label", {}, icon("file"), h("div", {}, h("strong", {}, name), about), more);
  const isOwn = part.url?.startsWith(OWN_FILES) && /^[\w-]+$/.test(part.url.slice(OWN_FILES.length));
  if (part.url != null && !isOwn) return h("div.file", {}, label(), h("p", {}, outsideLink(part.url)));

  const blob = part.blob ?? (isOwn ? null : decode(part.raw ?? ""));
  const load = async () => blob ?? download(part.url);
  const describe = async () => {
    const size = blob?.size ?? Number((await headersOf(part.url)).get("Content-Length"));
    const type = (part.mediaType ?? "").split(";")[0].trim().toLowerCase();
    const [, player] = PLAYERS.find(([types]) => types.test(type)) ?? [];
    fill(about, [type, bytes(size)].filter(Boolean).join(" · "));
    if (player && size <= MAX_PREVIEW) {
      const src = addressOf(await load(), type, preview);
      fill(preview, h(player, { src, alt: name, controls: player !== "img", onerror: () => fill(preview) }));
    } else if (TEXTUAL.test(type) && size <= MAX_TEXT_PREVIEW) {
      fill(preview, h("pre", { tabindex: 0 }, await (await load()).text()));
    }
  };
  describe().catch((error) => fill(about, error.message));
  return h("div.file", {}, label(saver("Download", name, load)), preview);
}

/** Parts as they arrive. What is too much to show is said to be so, and can be saved. */
export class Parts {
  element = h("div.parts");
  #all = [];
  #room = MAX_TEXT;
  #paragraph = null;

  /** With `continuing`, text goes on from the last, as the chunks of an artifact do. */
  add(parts = [], { continuing = false } = {}) {
    for (const part of parts) {
      this.#all.push(part);
      if (this.#room >= 0) this.#show(part, continuing);
    }
    return this;
  }

  #show(part, continuing) {
    const text = part.text ?? ("data" in part ? pretty(part.data) : "");
    const shown = text.slice(0, this.#room);
    if (part.text != null && continuing && this.#paragraph) {
      this.#paragraph.append(shown);
    } else {
      this.#paragraph = part.text != null ? h("p.text", {}, shown) : null;
      this.element.append(this.#paragraph ?? ("data" in part ? code(shown) : file(part)));
    }
    this.#room = this.element.childElementCount > MAX_PARTS ? -1 : this.#room - text.length;
    if (this.#room < 0) {
      const limits = `Only ${count(MAX_TEXT)} characters and ${MAX_PARTS} parts are shown.`;
      const save = saver("Download all", "parts.json", () => new Blob([pretty(this.#all)]));
      this.element.append(h("div.row", {}, muted(limits), save));
    }
  }
}

export const partsOf = (message) => new Parts().add(message?.parts).element;

/** A task's artifacts. `place` is given the element of each new one. */
export class Artifacts {
  #shown = new Map();
  #place;

  constructor(place) {
    this.#place = place;
  }

  receive({ task, artifactUpdate }) {
    for (const it of task?.artifacts ?? []) this.#put(it, false);
    if (artifactUpdate) this.#put(artifactUpdate.artifact, artifactUpdate.append);
  }

  #put({ artifactId, name, parts }, append) {
    let shown = this.#shown.get(artifactId);
    if (!shown) {
      if (this.#shown.size === MAX_PARTS) this.#place(muted(`Only the first ${MAX_PARTS} results are shown.`));
      this.#shown.set(artifactId, (shown = { element: h("div.artifact") }));
      if (this.#shown.size <= MAX_PARTS) this.#place(shown.element);
    }
    if (!append || !shown.parts) {
      shown.parts = new Parts();
      fill(shown.element, name && h("div.caption", {}, name), shown.parts.element);
    }
    shown.parts.add(parts, { continuing: true });
  }
}
