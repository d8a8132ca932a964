"use strict";
// Users' text only ever reaches the page through textContent.
const cards = JSON.parse(document.getElementById("data").textContent);
const [layer, head, kind, wrong, list] = ["layer", "head", "kind", "wrong", "cards"].map((id) => document.getElementById(id));
const [kinds, layers, heads] = cards[0].views[0].shape;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const everyHead = [...Array(heads).keys()];

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// The shares of each word, then of the special tokens, over some heads. The bytes are described in page.py.
function shares(view, chosen) {
  view.bytes ??= atob(view.shades);
  const width = view.words.length + 2;
  const sums = new Array(width - 1).fill(0);
  for (const index of chosen) {
    const start = ((Number(kind.value) * layers + Number(layer.value)) * heads + index) * width;
    const value = (column) => view.bytes.charCodeAt(start + column) ** 2;
    const weight = chosen.length > 1 ? value(width - 1) : 1;
    sums.forEach((_, column) => (sums[column] += weight * value(column)));
  }
  const total = sums.reduce((a, b) => a + b) || 1;
  return sums.map((sum) => sum / total);
}

function paintRow(parent, view, chosen, caption) {
  const row = add(parent, "div", "row");
  if (caption) add(row, "small", "", caption);
  const words = add(row, "div", "words");
  const values = shares(view, chosen);
  add(row, "small", "special", `special tokens ${percent(values.pop())}`);
  const largest = Math.max(...values) || 1;
  view.words.forEach((text, index) => {
    const word = add(words, "span", "word", text);
    word.style.backgroundColor = `rgba(230, 57, 53, ${(0.8 * values[index]) / largest})`;
    word.title = percent(values[index]);
  });
}

function paint(card) {
  card.attention.replaceChildren();
  for (const view of card.views) {
    if (view.choice !== null) add(card.attention, "small", "", `Scoring: ${card.choices[view.choice]}`);
    if (head.value === "all") everyHead.forEach((index) => paintRow(card.attention, view, [index], `head ${String(index + 1).padStart(2, "0")}`));
    else paintRow(card.attention, view, head.value === "mean" ? everyHead : [Number(head.value)]);
  }
  card.isStale = false;
}

// Only cards near the window are painted, so a long page opens and responds at once.
const cardOf = new Map();
const observer = new IntersectionObserver((entries) => {
  for (const entry of entries) {
    const card = cardOf.get(entry.target);
    card.isNear = entry.isIntersecting;
    if (card.isNear && card.isStale) paint(card);
  }
}, { rootMargin: "800px" });

for (const card of cards) {
  const verdict = card.label === null ? "" : card.label === card.prediction ? "right" : "wrong";
  const article = add(list, "article", verdict);
  const title = add(article, "h2");
  add(title, "small", "", [card.id, verdict, card.truncated && "truncated"].filter(Boolean).join(" · "));
  add(title, "span", "stem", card.stem);
  const choices = add(article, "div", "choices");
  card.choices.forEach((text, index) => {
    const classes = `choice${index === card.prediction ? " predicted" : ""}${index === card.label ? " label" : ""}`;
    const share = percent(card.probabilities[index]);
    add(choices, "span", classes, `${index === card.label ? "✓ " : ""}${text}  ${share}`).style.setProperty("--share", share);
  });
  Object.assign(card, { attention: add(article, "div"), isStale: true });
  cardOf.set(article, card);
  observer.observe(article);
}

for (let index = 0; index < layers; index++) layer.add(new Option(index + 1, index));
for (const index of everyHead) head.add(new Option(index + 1, index));
if (kinds > 1) kind.add(new Option("norm-weighted", 1));
layer.value = layers - 1;
for (const control of [layer, head, kind]) {
  control.onchange = () => cards.forEach((card) => (card.isNear ? paint(card) : (card.isStale = true)));
}
wrong.onchange = () => list.classList.toggle("only-wrong", wrong.checked);
