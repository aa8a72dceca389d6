// Numbers and times as people read them.

import { h } from "./dom.js";

const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)}\u00a0${noun}${number === 1 ? "" : "s"}`;
/** How far Sova is asked to count tasks, which takes time where there are millions. */
export const COUNT_TO = 1000;
export const tally = (number, noun) => (number < COUNT_TO ? plural(number, noun) : `${count(COUNT_TO)} or more ${noun}s`);
export const pretty = (value) => JSON.stringify(value, null, 2);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
/** From seconds since 1970, or from RFC 3339. */
export const date = (time) => new Date(typeof time === "number" ? time * 1000 : time);

function scaled(number, units) {
  const [size, unit] = units.findLast(([size]) => number >= size) ?? units[0];
  return `${rounded.format(number / size)} ${unit}`;
}

export const duration = (seconds) => scaled(seconds, [[0.001, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);
export const bytes = (size) => scaled(size, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
export const bandwidth = (bits) => scaled(bits, [[1, "bit/s"], [1e3, "kbit/s"], [1e6, "Mbit/s"], [1e9, "Gbit/s"]]);

const relative = new Intl.RelativeTimeFormat("en");

function fromNow(then) {
  const seconds = (then - Date.now()) / 1000;
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"], [1, "second"]];
  const [size, unit] = units.find(([size]) => Math.abs(seconds) >= size) ?? [];
  return Math.abs(seconds) < 10 ? "just now" : relative.format(Math.trunc(seconds / size), unit);
}

export function ago(time) {
  const then = date(time);
  return h("time.ago", { datetime: then.toISOString(), title: then.toLocaleString() }, fromNow(then));
}

export function moment(time) {
  const then = date(time);
  const shown = then.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
  return h("time", { datetime: then.toISOString(), title: then.toISOString() }, shown);
}

setInterval(() => {
  for (const it of document.querySelectorAll("time.ago")) it.textContent = fromNow(new Date(it.dateTime));
}, 5000);
