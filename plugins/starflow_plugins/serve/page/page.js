// The curator's page. Names enter it only as text nodes, never as markup.

const PAGE = 50, MOST = 1000;
const $ = (id) => document.getElementById(id);
const factOf = new WeakMap(); // a card's fact
const undoable = []; // each verdict's fact, with the decision that it had before
let model, shown = PAGE, view = 0, saving = Promise.resolve();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
  const reply = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers })
    .catch(() => { throw new Error("the server does not answer"); });
  $("login").hidden = reply.status !== 401;
  const found = await reply.json();
  if (!reply.ok) throw new Error(found.error);
  return found;
}

// An action whose failure is shown, until the next one starts.
const action = (work) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  $("problem").textContent = "";
  try {
    await work(event);
  } catch (error) {
    $("problem").textContent = error.message;
  }
};

const names = (fact) => ({ head: fact.head.name, relation: fact.relation?.name, tail: fact.tail.name });
const isSame = (a, b) => JSON.stringify(names(a)) === JSON.stringify(names(b));
const percent = (share) => `${(100 * share).toFixed(share < 0.095 ? 1 : 0)}%`;
const number = ({ probability, score }) =>
  element("span", { className: "number", title: probability === null ? "score" : "probability" },
    probability === null ? score.toFixed(2) : percent(probability));
const link = ({ name, label }) =>
  element("a", { href: `#${encodeURIComponent(name)}`, title: name }, element("bdi", {}, label));
const sentence = (fact) => element("span", {}, link(fact.head), " ",
  element("bdi", { className: "relation" }, fact.relation?.label ?? "–"), " ", link(fact.tail));

// Reasons

function path({ entities, steps, confidence, support, rule }) {
  const node = (name) => element("bdi", { className: "node" }, name);
  const parts = steps.flatMap(([relation, forwards], i) => [
    element("bdi", { className: `step ${relation ? (forwards ? "forwards" : "backwards") : ""}` }, relation || "\u00a0"),
    node(entities[i + 1]),
  ]);
  return element("div", { className: "path", title: rule }, node(entities[0]), ...parts,
    element("small", {}, `holds ${percent(confidence)} of the time, in ${support.toLocaleString()} facts`));
}

async function explain(card) {
  const note = (text) => element("p", { className: "note" }, text);
  const place = card.querySelector(".reasons");
  try {
    const { reasons, similar } = await ask("explain", { ...names(factOf.get(card)), k: 2 });
    place.append(...reasons.map(path));
    if (!reasons.length) place.append(note("No path supports it."), ...similar.map((fact) => note(`Like ${fact}`)));
  } catch (error) {
    place.append(note(error.message));
  }
}

const nearView = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearView.unobserve(target);
    explain(target);
  }
}, { rootMargin: "600px" });

// Verdicts

const cards = () => [...$("facts").children];

function mark(card, decision) {
  factOf.get(card).decision = decision;
  for (const button of card.querySelectorAll("button")) button.ariaPressed = button.className === decision;
}

// Saves go one at a time, in the order of the keys. A card changes only once its verdict is saved.
const inTurn = (work) => { saving = saving.then(action(work)); };

async function save(fact, decision) {
  await ask("decide", { ...names(fact), decision });
  const card = cards().find((each) => isSame(factOf.get(each), fact));
  if (card) mark(card, decision);
  return card;
}

function decide(card, decision) {
  const fact = factOf.get(card);
  card.nextElementSibling?.focus();
  inTurn(async () => {
    const before = fact.decision;
    await save(fact, decision);
    undoable.push([fact, before]);
    $("undo").disabled = false;
  });
}

const undo = () => inTurn(async () => {
  if (!undoable.length) return;
  (await save(...undoable.at(-1)))?.focus();
  undoable.pop();
  $("undo").disabled = !undoable.length;
});

function card(fact) {
  const made = element("li", { tabIndex: -1 }, number(fact), sentence(fact));
  const button = (decision, text) =>
    element("button", { className: decision, onclick: () => decide(made, decision) }, text);
  if (fact.relation) {
    made.append(element("span", { className: "verdicts" }, button("accepted", "Accept"), button("rejected", "Reject")));
  }
  made.append(element("div", { className: "reasons" }));
  factOf.set(made, fact);
  mark(made, fact.decision);
  nearView.observe(made);
  return made;
}

function onKey(event) {
  if (event.target.matches("input, select, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase(), current = event.target.closest("#facts > li");
  const decision = { a: "accepted", r: "rejected" }[key];
  if (key === "j") (current ? current.nextElementSibling : cards()[0])?.focus();
  else if (key === "k") current?.previousElementSibling?.focus();
  else if (key === "u") undo();
  else if (decision && current && !event.repeat && factOf.get(current).relation) decide(current, decision);
}

// The discoveries, of the whole graph or of the entity in the address

async function showKnown(entity, mine) {
  const { facts, total } = await ask("facts", { entity, k: MOST });
  if (mine !== view) return;
  const named = facts.flatMap((fact) => [fact.head, fact.tail]).find(({ name }) => name === entity);
  $("title").textContent = named?.label ?? entity;
  $("known").firstChild.textContent =
    `Known facts: ${total.toLocaleString()}${total > facts.length ? `, of which ${facts.length} are shown` : ""}`;
  $("known").lastChild.replaceChildren(...facts.map((fact) => element("li", {}, sentence(fact))));
  Object.assign($("known"), { hidden: false, open: true });
}

async function show(count = PAGE) {
  const mine = ++view, entity = decodeURIComponent(location.hash.slice(1)) || null;
  const isMore = count > PAGE;
  shown = count;
  $("more").hidden = true;
  $("status").textContent = "Searching. In a large graph, the first search takes a while.";
  try {
    if (!isMore) {
      nearView.disconnect();
      $("facts").replaceChildren();
      $("matches").replaceChildren();
      $("known").hidden = true;
      $("title").textContent = entity ?? "Discoveries";
      if (entity) await showKnown(entity, mine);
    }
    const { facts } = await ask("discover", { entity, relation: $("relation").value || null, k: shown });
    if (mine !== view) return;
    const listed = cards().map((each) => factOf.get(each));
    const added = facts.filter((fact) => !listed.some((each) => isSame(each, fact))).map(card);
    $("facts").append(...added);
    $("floor").hidden = !facts.some((fact) => fact.probability !== null);
    $("more").hidden = facts.length < shown || shown >= MOST;
    if (!document.activeElement.matches("input, select")) {
      added.find((each) => !factOf.get(each).decision)?.focus({ preventScroll: Boolean(entity) });
    }
  } finally {
    if (mine === view) $("status").textContent = cards().length ? "" : "No new facts were found.";
  }
}

async function find() {
  const text = $("find").value.trim();
  const { matches } = text ? await ask("find", { text }) : { matches: [] };
  if (text !== $("find").value.trim()) return;
  $("matches").replaceChildren(...matches.map((match) => {
    const found = link(match);
    if (match.name !== match.label) found.append(element("small", {}, match.name));
    return element("li", {}, found);
  }));
  if (text && !matches.length) throw new Error(`no entity has “${text}” in its label or name`);
}

function startReview() {
  const hasVerdicts = model.relations.length > 0;
  for (const id of ["finder", "review"]) $(id).hidden = false;
  for (const id of ["undo", "keys", "relation"]) $(id).hidden = !hasVerdicts;
  $("file").textContent = model.decisions;
  $("relation").append(...model.relations.map(({ name, label }) => new Option(label, name)));
  $("relation").onchange = window.onhashchange = action(() => {
    document.activeElement.blur();
    return show();
  });
  $("more").onclick = action(() => show(Math.min(shown + PAGE, MOST)));
  $("undo").onclick = undo;
  $("find").oninput = action(find);
  $("matches").onclick = () => setTimeout(() => $("matches").replaceChildren());
  $("finder").onsubmit = action(async () => {
    await find();
    $("matches").querySelector("a")?.click();
  });
  document.onkeydown = onKey;
  return show();
}

// The box for queries

const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const KINDS = {
  text: ["Label a text", "A text", (text) => ask("predict", { text })],
  documents: ["Search documents", "A query", (text) => {
    const documents = lines($("documents").value);
    return ask("predict", documents.length ? { text, documents } : { text });
  }],
  user: ["Recommend to a user", "A user's name", (user) => ask("predict", { user })],
  items: ["Recommend from items", "Items, one a line", (text) => ask("predict", { items: lines(text) })],
  name: ["Find similar names", "A name", (name) => ask("neighbors", { name })],
};

function startQueries() {
  $("ask").hidden = false;
  $("kind").append(...model.queries.map((kind) => new Option(KINDS[kind][0], kind)));
  $("kind").onchange = () => {
    $("query").placeholder = KINDS[$("kind").value][1];
    $("documents").hidden = $("kind").value !== "documents";
  };
  $("kind").onchange();
  $("ask").onsubmit = action(async () => {
    $("answers").replaceChildren();
    const { answers, note } = await KINDS[$("kind").value][2]($("query").value.trim());
    if (!answers.length) throw new Error("there is no answer: the model may know none of these words");
    $("answers").replaceChildren(...answers.map((answer) =>
      element("li", {}, number(answer), element("bdi", {}, answer.label ?? answer.name))));
    if (note) throw new Error(note);
  });
}

async function start() {
  model = await ask("model");
  await (model.graph ? startReview() : startQueries());
}

$("login").onsubmit = action(() => {
  sessionStorage.token = $("token").value.trim();
  return start();
});
action(start)();
