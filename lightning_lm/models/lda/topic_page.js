const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const body = byId("topics").tBodies[0];
const topics = data.topics.map((topic, place) => ({
  ...topic,
  row: body.rows[place],
  name: body.rows[place].querySelector("textarea"),
  words: topic.words.map(([text, probability, background], order) => ({ text, probability, background, order })),
}));
let relevance = data.relevance;

// A term matches the start of a word, or of a word within a phrase or a name.
const plain = (text) => " " + text.toLowerCase().replace(/[\s_]+/g, " ").trim();
const matches = (text, term) => plain(text).includes(" " + term);

function chip(word, found, further) {
  const element = document.createElement("b");
  element.textContent = word.text;
  element.title = `${(100 * word.probability).toFixed(2)}%`;
  element.classList.toggle("found", found);
  element.classList.toggle("further", further);
  return element;
}

function showWords(topic, terms) {
  const score = (word) => word.probability * word.background ** (relevance - 1);
  topic.words.sort((a, b) => score(b) - score(a) || a.order - b.order);
  const chips = [];
  topic.weight = 0;
  topic.words.forEach((word, rank) => {
    const found = terms.some((term) => matches(word.text, term));
    if (found) topic.weight += word.probability;
    if (found || rank < data.top) chips.push(chip(word, found, rank >= data.top), " ");
  });
  topic.row.querySelector(".words").replaceChildren(...chips);
}

function update() {
  const terms = plain(byId("search").value).split(" ").filter(Boolean);
  const group = byId("group")?.value;
  for (const topic of topics) {
    const texts = [topic.name.value, ...topic.words.map((word) => word.text)];
    const has = (term) => term === String(topic.number) || texts.some((text) => matches(text, term));
    topic.row.hidden = !terms.every(has);
    if (!topic.row.hidden) showWords(topic, terms);
  }
  const shown = topics.filter((topic) => !topic.row.hidden);
  const weight = (topic) => (group ? topic.shares[group] : topic.weight);
  body.append(...shown.sort((a, b) => weight(b) - weight(a)).map((topic) => topic.row));
  byId("count").textContent = shown.length.toLocaleString("en");
}

function saveNames() {
  const names = { ...data.names };
  for (const topic of topics) names[topic.number] = topic.name.value.replace(/\s+/g, " ").trim();
  // A spreadsheet would run a cell that starts like a formula.
  const cell = (name) => `"${name.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const lines = Object.entries(names).map(([number, name]) => `${number},${cell(name)}\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufefftopic,name\n", ...lines], { type: "text/csv" }));
  link.download = "names.csv";
  link.click();
}

byId("relevance").addEventListener("input", (event) => {
  relevance = event.target.valueAsNumber;
  byId("setting").value = relevance.toFixed(2);
});
byId("controls").addEventListener("input", update);
byId("controls").addEventListener("submit", (event) => event.preventDefault());
byId("save").addEventListener("click", saveNames);
byId("controls").hidden = false;
