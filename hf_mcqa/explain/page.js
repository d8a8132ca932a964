"use strict";
// Users' text only ever reaches the page through textContent.
const cards = JSON.parse(document.getElementById("data").textContent);
const controls = ["layer", "head", "kind", "wrong", "hide", "search"].map((id) => document.getElementById(id));
const [layer, head, kind, wrong, hide, search] = controls;
const list = document.getElementById("cards");
// Two models may share a page. A card whose model lacks the chosen layer, head or kind shows its last.
const [kinds, layers, heads] = [0, 1, 2].map((axis) => Math.max(...cards.map((card) => card.views[0].shape[axis])));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const upTo = (count) => [...Array(count).keys()];
const searchable = (text) => text.normalize("NFKC").toLowerCase();

function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// The shares of each word, then of the special tokens, over some heads. The bytes are described in page.py.
function shares(view, chosen) {
  view.bytes ??= atob(view.shades);
  const [ownKinds, ownLayers, ownHeads] = view.shape;
  const plane = Math.min(kind.value, ownKinds - 1) * ownLayers + Math.min(layer.value, ownLayers - 1);
  const width = view.words.length + 2;
  const sums = new Array(width - 1).fill(0);
  for (const index of chosen) {
    const start = (plane * ownHeads + index) * width;
    const value = (column) => view.bytes.charCodeAt(start + column) ** 2;
    const weight = chosen.length > 1 ? value(width - 1) : 1;
    sums.forEach((_, column) => (sums[column] += weight * value(column)));
  }
  const total = sums.reduce((a, b) => a + b) || 1;
  return sums.map((sum) => sum / total);
}

function paintRow(parent, view, values, largest, caption) {
  const row = add(parent, "div", "row");
  if (caption) add(row, "small", "", caption);
  const words = add(row, "div", "words");
  add(row, "small", "special", `special tokens ${percent(values.at(-1))}`);
  view.words.forEach((text, index) => {
    const word = add(words, "span", "word", text);
    word.style.backgroundColor = `rgba(230, 57, 53, ${(0.8 * values[index]) / largest})`;
    word.title = percent(values[index]);
  });
}

function viewName(card, view) {
  const roles = [view.choice === card.prediction && "model's choice", view.choice === card.label && "right answer"];
  return `${roles.filter(Boolean).join(" and ")}: ${card.choices[view.choice]}`;
}

function paint(card) {
  const everyHead = upTo(card.views[0].shape[2]);
  const oneRow = head.value === "mean" ? everyHead : [Math.min(head.value, everyHead.length - 1)];
  const rows = head.value === "all" ? everyHead.map((index) => [index]) : [oneRow];
  const values = card.views.map((view) => rows.map((chosen) => shares(view, chosen)));
  // The model's choice and the right answer are on one scale, so that their shades compare.
  const largest = rows.map((_, row) => Math.max(...values.flatMap((own) => own[row].slice(0, -1))) || 1);
  card.attention.replaceChildren();
  card.views.forEach((view, index) => {
    if (view.choice !== null) add(card.attention, "small", "role", viewName(card, view));
    values[index].forEach((own, row) => {
      const caption = head.value === "all" && `head ${String(row + 1).padStart(2, "0")}`;
      paintRow(card.attention, view, own, largest[row], caption);
    });
  });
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

function addCard(card) {
  const verdict = card.label === null ? "" : card.label === card.prediction ? "right" : "wrong";
  const article = add(list, "article", verdict);
  const title = add(article, "h2");
  add(title, "small", "", [card.id, card.kind, card.truncated && "truncated"].filter(Boolean).join(" · "));
  if (verdict) add(title, "small", "answer", verdict);
  add(title, "span", "stem", card.stem);
  const choices = add(article, "div", "choices");
  card.choices.forEach((text, index) => {
    const choice = add(choices, "span", "choice");
    const share = percent(card.probabilities[index]);
    choice.classList.toggle("predicted", index === card.prediction);
    choice.classList.toggle("label", index === card.label);
    choice.style.setProperty("--share", share);
    if (index === card.label) add(choice, "span", "answer", "✓ ");
    choice.append(text);
    add(choice, "span", "answer", ` ${share}`);
  });
  add(article, "button", "", "Show the answer").onclick = () => article.classList.remove("covered");
  const text = searchable([card.id, card.kind, card.stem, ...card.choices].join(" "));
  Object.assign(card, { article, verdict, text, attention: add(article, "div", "answer"), isStale: true });
  cardOf.set(article, card);
  observer.observe(article);
}

function filter() {
  const words = searchable(search.value).split(/\s+/);
  for (const card of cards) {
    const isWanted = words.every((word) => card.text.includes(word)) && (!wrong.checked || card.verdict === "wrong");
    card.article.hidden = !isWanted;
  }
  const shown = cards.filter((card) => !card.article.hidden).length;
  document.getElementById("count").textContent = `${shown} of ${cards.length} questions`;
}

const cover = () => cards.forEach((card) => card.article.classList.toggle("covered", hide.checked));
const repaint = () => cards.forEach((card) => (card.isNear ? paint(card) : (card.isStale = true)));
const setting = (control) => (control.type === "checkbox" ? "checked" : "value");

cards.forEach(addCard);
for (const index of upTo(layers)) layer.add(new Option(index + 1, index));
for (const index of upTo(heads)) head.add(new Option(index + 1, index));
if (kinds > 1) kind.add(new Option("norm-weighted", 1, true, true), 0);
layer.value = layers - 1;
// The settings are kept in the page's place in the history, where Back finds them.
history.state?.forEach((value, index) => (controls[index][setting(controls[index])] = value));
document.querySelector("nav").oninput = ({ target }) => {
  history.replaceState(controls.map((control) => control[setting(control)]), "");
  if (target === hide) cover();
  else if (target === wrong || target === search) filter();
  else repaint();
};
filter();
cover();
list.onclick = ({ target }) => target.matches(".word") && target.classList.toggle("tapped");
window.onbeforeprint = () => cards.filter((card) => card.isStale && !card.article.hidden).forEach(paint);
