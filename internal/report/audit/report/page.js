"use strict";
document.documentElement.className = "scripted";

addEventListener("DOMContentLoaded", () => {
  const step = 200;
  const form = document.querySelector("form");
  const { text, pool, finding, count } = form.elements;
  const more = document.getElementById("more");
  const rows = Array.from(document.getElementById("machines").rows, (row) => ({
    row,
    words: row.textContent.toLowerCase(),
    findings: row.dataset.findings.split(" "),
  }));
  let limit = step;

  function show(newLimit) {
    limit = newLimit;
    const wanted = text.value.toLowerCase().split(/\s+/);
    let matches = 0;
    for (const { row, words, findings } of rows) {
      const match =
        (!pool.value || row.dataset.pool === pool.value) &&
        (!finding.value || findings.includes(finding.value)) &&
        wanted.every((word) => words.includes(word));
      row.toggleAttribute("data-shown", match && ++matches <= limit);
    }
    more.hidden = matches <= limit;
    count.value = `${matches} of ${rows.length}` + (more.hidden ? "" : `, showing the first ${limit}`);
  }

  form.addEventListener("input", () => show(step));
  form.addEventListener("submit", (event) => event.preventDefault());
  more.addEventListener("click", () => show(limit * 5));
  addEventListener("beforeprint", () => show(Infinity));
  for (const button of document.querySelectorAll(".pools button")) {
    button.addEventListener("click", () => {
      pool.value = pool.value === button.value ? "" : button.value;
      show(step);
    });
  }
  show(step);
});
