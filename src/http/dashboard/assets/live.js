// Keeps the page live: fetches it again each tick and patches in what changed, leaving alone what the user is at.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

const live = { paused: false, freshAt: new Date(), latest: 0, waiting: false };

// Whether a card would be pulled from under the user: it has ticked rows, selected text, or a list that is in use.
function isInUse(card) {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(card, true)) return true;
  const pointed = matchMedia("(hover: hover)").matches ? ", .moving:hover" : "";
  return $(`:checked, .moving :focus-visible${pointed}`, card) !== null;
}

const keyOf = (node) => node.nodeName + "#" + (node.getAttribute?.("id") ?? node.getAttribute?.("name") ?? "");

// What was typed or ticked survives by itself: it lives in properties, and only attributes are touched.
function patch(old, fresh, force) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches("dialog[open]")) return;
  if (!force && old.matches(".card, .tile, .notice") && isInUse(old)) return old.setAttribute("data-held", "");
  if (old.isEqualNode(fresh)) return;

  if (old.matches("details")) fresh.open = old.open;
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  // Each new child takes over the next old one of its kind. Moving a node would cost it its focus, so the old ones
  // that have no use are removed first.
  const spare = Map.groupBy(old.childNodes, keyOf);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
    if (kept) patch(kept, child, force);
  }
}

function showState(away) {
  const since = live.freshAt.toLocaleTimeString();
  $("#away").hidden = !away;
  if (away) $("#away").textContent = `${away}. What is shown is from ${since}, and is not live.`;
  document.body.dataset.state = away ? "away" : live.paused ? "paused" : "live";
  $("#live").textContent = away ? "Not live" : live.paused ? `Paused at ${since}` : "Live";
}

// Fetches a page and hands it to `show`, or says why it cannot. A later call overrules an earlier one.
async function load(address, headers, show) {
  const turn = ++live.latest;
  const slow = setTimeout(() => turn === live.latest && showState("The server is slow to answer"), 3000);
  live.waiting = true;
  try {
    const reply = await fetch(address, { headers, signal: AbortSignal.timeout(15000) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (turn !== live.latest) return;
    if (reply.status === 401) return showState("You are signed out: reload the page to sign in");
    if (!$("#live", page) || reply.status >= 429) {
      const problem = $("#problem", page)?.textContent ?? `the server answered ${reply.status}`;
      return showState(problem[0].toUpperCase() + problem.slice(1));
    }
    show(page);
    showState(null);
    searchOn();
  } catch {
    if (turn === live.latest) showState("The server is not answering");
  } finally {
    clearTimeout(slow);
    if (turn === live.latest) live.waiting = false;
  }
}

// `force` is for after an action: it asks for new figures, and replaces even what is in use.
function refresh({ force = false } = {}) {
  return load(location.href, force ? { "Cache-Control": "no-cache" } : {}, (page) => {
    patch($("#main"), $("#main", page), force);
    document.title = page.title;
    live.freshAt = new Date();
  });
}

// A search answers quickly with what it has, and this fetches the rest of the page. That is too much to repeat each
// tick, so the page is paused.
function searchOn() {
  const next = $("[data-fill-to]");
  if (!next || $$("tbody tr").length >= next.dataset.fillTo) return;
  live.paused = true;
  load(next.href, {}, (page) => {
    $("tbody").append(...$$("tbody tr", page));
    $("#end-of-list").replaceWith($("#end-of-list", page));
  });
}

addEventListener("DOMContentLoaded", () => {
  if (!$("#live")) return;
  const tick = () => live.paused || live.waiting || document.hidden || refresh();
  setInterval(tick, Number(document.body.dataset.tick));
  document.addEventListener("visibilitychange", tick);
  $("#live").addEventListener("click", () => {
    live.paused = !live.paused;
    if (live.paused) showState(null);
    else refresh();
  });
  showState(null);
  if ($("#problem")) refresh();
  else searchOn();
});
