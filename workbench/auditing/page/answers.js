// The reader's answers: kept in the browser, downloaded as CSV, and loaded from it.
// They are kept by the cue's name and the question's text, so they outlast a page written anew.
const answers = { cue: new Map(), text: new Map() };
const asked = { cue: audit.cues, text: audit.questions };
const stateLine = document.querySelector("#answer-state");

function restore() {
  try {
    const stored = JSON.parse(localStorage.getItem(audit.storageKey)) ?? {};
    answers.cue = new Map(stored.cue);
    answers.text = new Map(stored.text);
  } catch {
    // A browser may forbid storage. `save` tells the reader.
  }
}

function save() {
  try {
    localStorage.setItem(audit.storageKey, JSON.stringify({ cue: [...answers.cue], text: [...answers.text] }));
    return "They are kept in this browser.";
  } catch {
    return "This browser will not keep them, so download them before you close the tab.";
  }
}

function draw(note) {
  for (const field of document.querySelectorAll("[data-kind]")) {
    const { kind, place } = field.dataset;
    const answer = answers[kind].get(asked[kind][place]) ?? "";
    if (field.type === "radio") field.checked = field.value === answer;
    else field.value = answer;
  }
  const count = answers.cue.size + answers.text.size;
  stateLine.textContent = count ? `Answers so far: ${count}. ${note}` : "You have not answered yet.";
  document.querySelector("#download").disabled = !count;
  if (audit.ranking) {
    const numbered = audit.questions.map((text, place) => [place, audit.classes.indexOf(answers.text.get(text))]);
    drawRanking(numbered.filter(([, target]) => target >= 0));
  }
}

// A leading ' keeps a spreadsheet from running text as a formula. The rule is that of spreadsheets.py.
const needsGuard = /^['\s]*[=+@-]/;
const negativeNumber = /^-[1-9][0-9]{0,8}$/;

function guarded(text) {
  return needsGuard.test(text) && !negativeNumber.test(text) ? `'${text}` : text;
}

function unguarded(cell) {
  return cell.startsWith("'") && needsGuard.test(cell) ? cell.slice(1) : cell;
}

function toCell(text) {
  return `"${guarded(text).replaceAll('"', '""')}"`;
}

function download() {
  const listed = (kind) => [...new Set([...asked[kind], ...answers[kind].keys()])];
  const rows = [
    ...listed("cue").map((cue) => ["", "", cue, answers.cue.get(cue) ?? ""]),
    ...listed("text").map((text) => [text, answers.text.get(text) ?? "", "", ""]),
  ];
  const lines = rows.map((row) => `${row.map(toCell).join(",")}\n`);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufefftext,label,cue,matters\n", ...lines], { type: "text/csv" }));
  link.download = "answers.csv";
  link.click();
}

// A spreadsheet may have saved the file again, with semicolons or tabs.
function parseTable(content) {
  const separator = content.match(/[,;\t]/)?.[0] ?? ",";
  const cells = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r?\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, bare, end] of content.matchAll(cells)) {
    const cell = quoted?.replaceAll('""', '"') ?? bare;
    rows.at(-1).push(unguarded(cell.trim()).trim());
    if (end !== separator) rows.push([]);
  }
  const header = rows.shift().map((name) => name.toLowerCase());
  return rows.map((row) => Object.fromEntries(header.map((name, place) => [name, row[place] ?? ""])));
}

async function load(file) {
  const options = { cue: ["yes", "no", audit.cannotSay], text: [...audit.classes, audit.cannotSay] };
  let nLoaded = 0;
  let nSkipped = 0;
  for (const row of parseTable(await file.text())) {
    for (const [kind, typed] of [["cue", row.matters], ["text", row.label]]) {
      if (!typed) continue;
      const answer = options[kind].find((option) => option.toLowerCase() === typed.toLowerCase());
      if (answer && asked[kind].includes(row[kind])) {
        answers[kind].set(row[kind], answer);
        nLoaded += 1;
      } else {
        nSkipped += 1;
      }
    }
  }
  draw(save());
  stateLine.textContent += ` Loaded from ${file.name}: ${nLoaded}.`;
  if (nSkipped) stateLine.textContent += ` Skipped, as they do not fit this page: ${nSkipped}.`;
}

document.addEventListener("change", ({ target }) => {
  const { kind, place } = target.dataset;
  if (!kind) return;
  restore(); // Another tab may have added answers.
  if (target.value) answers[kind].set(asked[kind][place], target.value);
  else answers[kind].delete(asked[kind][place]);
  draw(save());
});

if (stateLine) {
  const picker = document.querySelector("#answer-file");
  picker.onchange = () => load(picker.files[0]).then(() => (picker.value = ""));
  document.querySelector("#load").onclick = () => picker.click();
  document.querySelector("#download").onclick = download;
  restore();
  draw("They are kept in this browser.");
}
