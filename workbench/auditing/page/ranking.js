// The ranking of Audit.rank, from the same evidence.
const N_RANKED_SHOWN = 8;

function dot(first, second) {
  return first.reduce((sum, value, place) => sum + value * second[place], 0);
}

// Gauss-Jordan on the rows of [A | b]. A is positive definite, so no pivot is 0.
function solve(rows) {
  rows.forEach((pivot, place) => {
    for (const row of rows.filter((other) => other !== pivot)) {
      const factor = row[place] / pivot[place];
      pivot.forEach((value, column) => (row[column] -= factor * value));
    }
  });
  return rows.map((row, place) => row.at(-1) / row[place]);
}

// `answers` are pairs of a question's number and a class's number.
function ranked(evidence, answers) {
  const axes = [...evidence.alignment[0].keys()];
  const rows = axes.map((axis) => [...axes.map((other) => (axis === other ? evidence.noise : 0)), 0]);
  for (const [question, answer] of answers) {
    evidence.effects[question].forEach((effect, target) => {
      const surprise = (target === answer ? 1 : 0) - evidence.mean[question][target];
      const terms = [...effect, surprise];
      rows.forEach((row, axis) => terms.forEach((term, column) => (row[column] += effect[axis] * term)));
    });
  }
  const intended = solve(rows);
  const scored = evidence.models.map((model, place) => ({
    ...model,
    right: answers.filter(([question, answer]) => evidence.answers[place][question] === answer).length,
    score: dot(evidence.alignment[place], intended),
  }));
  return scored.sort((first, second) => second.score - first.score);
}

function drawRanking(answers) {
  const models = answers.length ? ranked(audit.ranking, answers) : [];
  const body = document.querySelector("#ranking tbody");
  body.replaceChildren();
  for (const model of models.slice(0, N_RANKED_SHOWN)) {
    const chip = document.createElement("span");
    chip.className = "chip";
    chip.textContent = `Group ${model.group}`;
    chip.style.background = audit.colours[model.group - 1];
    const row = body.insertRow();
    for (const cell of [model.run_id, chip, `${model.right} of ${answers.length}`, model.score.toFixed(3)]) {
      row.insertCell().append(cell);
    }
    row.cells[2].className = row.cells[3].className = "number";
  }
  document.querySelector("#ranking").hidden = !models.length;
  document.querySelector("#ranking-state").textContent = models.length
    ? `The best ${Math.min(N_RANKED_SHOWN, models.length)} of ${models.length} classifiers, by your answers:`
    : "Answer a question, and the classifiers are ranked here.";
}
