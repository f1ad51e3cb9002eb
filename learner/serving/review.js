// The review page. Names and labels only ever become text nodes, so markup in them stays text.
"use strict";

const FEW_LEFT = 50;
const key = location.hash.slice(1);
const decisions = new Map(); // by `keyOf`, until they are taught
let listing = { cards: [], classes: [], waiting: 0 };
let position = 0;
let isBusy = false;
let canUndo = false;
let timer;

const byId = (id) => document.getElementById(id);
const keyOf = (card) => card.id ?? `file ${card.file}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const currentCard = () => listing.cards[position];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(text, hasFailed = false) {
  byId("message").textContent = text;
  byId("message").className = hasFailed ? "failed" : "";
}

async function call(action, body) {
  const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json" };
  const response = await fetch(`review/${action}`, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

async function whileBusy(text, work) {
  if (isBusy) return;
  isBusy = true;
  say(text);
  try {
    say((await work()) ?? "");
  } catch (error) {
    say(`That failed: ${error.message}`, true);
  }
  isBusy = false;
}

async function load() {
  listing = await call("cards");
  byId("project").textContent = listing.project;
  byId("classes").replaceChildren(...listing.classes.map((value) => element("option", { value })));
  go(0);
  loadMoreLater();
}

// The server is still looking at images. Those that it adds go to the end, so nothing changes under the user's hands.
async function loadMore() {
  const [shown, more] = [listing, await call("cards")];
  if (shown !== listing) return;
  const [listed, wasAtEnd] = [new Set(listing.cards.map(keyOf)), !currentCard()];
  if (listing.cards.length - position < FEW_LEFT) listing.cards.push(...more.cards.filter((card) => !listed.has(keyOf(card))));
  listing.waiting = more.waiting;
  if (wasAtEnd) go(position);
  else showProgress();
  loadMoreLater();
}

function loadMoreLater() {
  clearTimeout(timer);
  if (listing.waiting) timer = setTimeout(() => loadMore().catch((error) => say(error.message, true)), 2000);
}

// With few classes, every one has a key.
function choicesOf(card) {
  const rest = listing.classes.length <= 9 ? listing.classes : [];
  return [...new Set([...card.choices, ...rest])];
}

function showProgress() {
  const place = currentCard() ? `Image ${position + 1} of ${listing.cards.length}.` : "Nothing more to review.";
  const waiting = listing.waiting ? ` Still looking at ${listing.waiting} unlabelled images.` : "";
  byId("progress").textContent = `${place} Decisions not yet taught: ${decisions.size}.${waiting}`;
}

function go(to) {
  position = Math.max(0, Math.min(to, listing.cards.length));
  const card = currentCard();
  showProgress();
  byId("teach").disabled = !decisions.size;
  byId("undo").disabled = !canUndo;
  byId("card").hidden = !card;
  byId("neighbours").replaceChildren();
  if (card) show(card);
}

function show(card) {
  const [first, second] = card.choices;
  const unlabelled = card.unfamiliar ? "What is this? It is unlike anything taught." : "What is this?";
  byId("question").textContent = card.id ? `Labelled “${first}”, but it looks like “${second}”.` : unlabelled;
  byId("name").textContent = card.name;
  const decided = decisions.get(keyOf(card))?.label;
  const choices = choicesOf(card);
  byId("other").value = choices.includes(decided) ? "" : (decided ?? "");
  const buttons = choices.map((label, at) => {
    const share = card.top?.[label] ? ` (${percent(card.top[label])})` : "";
    const properties = { className: label === decided ? "chosen" : "", onclick: () => decide(label) };
    return element("button", properties, element("kbd", {}, `${at + 1}`), label + share);
  });
  byId("choices").replaceChildren(...buttons);
  byId("picture").removeAttribute("src");
  call("picture", card).then(
    (url) => card === currentCard() && (byId("picture").src = url),
    (error) => say(error.message, true),
  );
}

function decide(label) {
  const card = currentCard();
  if (!card || !label || isBusy) return;
  decisions.set(keyOf(card), { id: card.id, file: card.file, label });
  go(position + 1);
}

function takeBack() {
  if (currentCard()) decisions.delete(keyOf(currentCard()));
  go(position);
}

async function explain() {
  const card = currentCard();
  if (!card) return "";
  const found = await call("why", card);
  if (card !== currentCard() || found.error) return found.error;
  byId("picture").src = found.heat_picture;
  const figures = found.neighbours.map((each) => {
    const caption = element("figcaption", {}, element("b", {}, each.label), ` ${each.name ?? ""}`);
    return element("figure", {}, ...(each.picture ? [element("img", { src: each.picture })] : []), caption);
  });
  byId("neighbours").replaceChildren(...figures);
  return "Red marks what decided the model's answer. Below are the nearest taught images.";
}

async function teach() {
  if (!decisions.size) return "There is no decision to teach.";
  const notes = await call("teach", [...decisions.values()]);
  decisions.clear();
  canUndo = !notes.includes("Nothing has changed.");
  await load();
  return notes.join("\n");
}

async function undo() {
  if (!canUndo) return "There is no teach of this page to undo.";
  const notes = await call("undo", listing.model);
  canUndo = false;
  await load();
  return notes.join("\n");
}

const actions = {
  back: () => go(position - 1),
  skip: () => go(position + 1),
  why: () => whileBusy("Covering each part in turn…", explain),
  teach: () => whileBusy("Teaching…", teach),
  undo: () => whileBusy("Undoing…", undo),
};
const keys = { ArrowLeft: actions.back, ArrowRight: actions.skip, w: actions.why, t: actions.teach, u: actions.undo };
Object.assign(keys, { Backspace: takeBack, Delete: takeBack, "/": () => byId("other").focus() });
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === byId("other")) {
    if (event.key === "Enter") decide(event.target.value.trim());
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
  } else if (/^[1-9]$/.test(event.key) && currentCard() && !event.repeat) {
    decide(choicesOf(currentCard())[event.key - 1]);
  } else if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
};
window.onbeforeunload = (event) => (decisions.size ? event.preventDefault() : undefined);

whileBusy("", load);
