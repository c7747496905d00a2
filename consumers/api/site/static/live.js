// Keeps the overview fresh. The server draws the parts that are marked `data-live`, and this only swaps them in.
// Those that cost more to draw are marked `seldom`, and are not asked for with every ledger.
"use strict";
const PAUSE_MS = 500, QUIET_MS = 5000, SELDOM_MS = 30000;
let stream, wholeAt = Date.now(), wake = () => {};

async function refresh() {
  const whole = Date.now() - wholeAt > SELDOM_MS || !document.querySelector("#newest table");
  if (whole) wholeAt = Date.now();
  const reply = await fetch(whole ? "./" : "./?live=1", { signal: AbortSignal.timeout(2 * QUIET_MS) });
  if (!reply.ok) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of document.querySelectorAll(whole ? "[data-live]" : "[data-live='']")) {
    const next = fresh.getElementById(part.id);
    // A part stays as it is while the keyboard is in it, or some of it is selected.
    const inUse = part.querySelector(":focus-visible") || (!getSelection().isCollapsed && getSelection().containsNode(part, true));
    if (!inUse && part.innerHTML !== next.innerHTML) part.replaceChildren(...next.childNodes);
  }
}

// A browser opens few connections to one server, so a hidden tab gives up its own.
function listen() {
  stream?.close();
  if (document.hidden) return;
  stream = new EventSource("stream/ledgers");
  stream.onopen = stream.onmessage = () => wake();
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const nextLedger = () => Promise.race([new Promise((resolve) => (wake = resolve)), sleep(QUIET_MS)]);

async function keepUp() {
  for (let due = nextLedger(); ; await sleep(PAUSE_MS)) {
    await due;
    due = nextLedger();
    if (!document.hidden) document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
  }
}

document.addEventListener("visibilitychange", listen);
listen();
keepUp();
