// The ranking of Audit.rank, from the same evidence. An answer is a class's number; the number
// after the last class is "cannot say".
const SHOWN = 8;
const answers = new Map();
const labels = [...audit.classes, "cannot say"];
const dot = (a, b) => a.reduce((sum, value, n) => sum + value * b[n], 0);

// Gauss-Jordan on the rows of [A | b]. A is positive definite, so no pivot is 0.
function solve(rows) {
  rows.forEach((pivot, n) => {
    for (const row of rows.filter((other) => other !== pivot)) {
      const factor = row[n] / pivot[n];
      pivot.forEach((value, k) => (row[k] -= factor * value));
    }
  });
  return rows.map((row, n) => row.at(-1) / row[n]);
}

function ranked(given) {
  const size = audit.slopes[0].length;
  const rows = audit.slopes[0].map((_, n) => Array.from({ length: size + 1 }, (_, k) => (n === k) * audit.noise));
  for (const [question, answer] of given) {
    audit.effects[question].forEach((effect, label) => {
      const terms = [...effect, (label === answer) - audit.mean[question][label]];
      rows.forEach((row, n) => terms.forEach((term, k) => (row[k] += effect[n] * term)));
    });
  }
  const intended = solve(rows);
  const scored = audit.models.map((model, n) => ({
    ...model,
    right: given.filter(([question, answer]) => audit.answers[n][question] === answer).length,
    score: dot(audit.slopes[n], intended),
  }));
  return scored.sort((a, b) => b.score - a.score);
}

function draw() {
  const given = [...answers].filter(([, answer]) => answer < audit.classes.length);
  const models = given.length ? ranked(given) : [];
  const body = document.querySelector("#ranking tbody");
  body.replaceChildren();
  for (const model of models.slice(0, SHOWN)) {
    const row = body.insertRow(), chip = document.createElement("span");
    Object.assign(chip, { className: "group", textContent: `Group ${model.group}` });
    chip.style.background = colours[model.group - 1];
    for (const cell of [model.run_id, chip, `${model.right} of ${given.length}`, model.score.toFixed(3)]) {
      row.insertCell().append(cell);
    }
    row.cells[2].className = "number";
  }
  document.querySelector("#state").textContent = given.length
    ? `The best ${Math.min(SHOWN, models.length)} of ${models.length} classifiers, by your answers:`
    : "Answer a question, and the classifiers are ranked here.";
  document.querySelector("#download").disabled = !answers.size;
}

function download() {
  // A leading ' keeps a spreadsheet from running text as a formula.
  const cell = (text) => `"${text.replace(/^(?=\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
  const lines = audit.questions.map((text, n) => `${cell(text)},${cell(labels[answers.get(n)] ?? "")}\n`);
  const file = new Blob(["\ufefftext,label\n", ...lines], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "answers.csv" }).click();
}

// The tab's history keeps the answers over a reload: by their text, as the page may be written anew.
const kept = new Map(history.state);
document.querySelectorAll("#questions li").forEach((item, question) => {
  const buttons = [...item.querySelectorAll("button")], text = audit.questions[question];
  const show = () => {
    const answer = labels.indexOf(kept.get(text));
    answer < 0 ? answers.delete(question) : answers.set(question, answer);
    buttons.forEach((button, n) => button.setAttribute("aria-pressed", answer === n));
  };
  buttons.forEach((button, answer) => {
    button.onclick = () => {
      answers.get(question) === answer ? kept.delete(text) : kept.set(text, labels[answer]);
      show();
      draw();
      history.replaceState([...kept], "");
    };
  });
  show();
});
document.querySelector("#download").onclick = download;
draw();
