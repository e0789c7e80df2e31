// The page reads without this script. It shows one host's table, or two runs' differences, as the link's query says.
const form = document.getElementById("choice");
const groups = [...document.querySelectorAll(".group")];
const comparison = document.getElementById("comparison");
const { host, arch, mode, a, b } = form.elements;

function copyOf(run, selector) {
  return [...document.querySelectorAll(".group " + selector)].filter((cell) => cell.dataset.run === run);
}

function compare() {
  const table = comparison.querySelector("table");
  const heading = table.tHead.rows[0];
  heading.replaceChildren(heading.cells[0], ...[a, b].map((choice) => {
    const cell = copyOf(choice.value, "thead th")[0].cloneNode(true);
    cell.hidden = false;
    cell.append(Object.assign(document.createElement("small"), { textContent: cell.dataset.host }));
    return cell;
  }));
  const [left, right] = [a, b].map((choice) => copyOf(choice.value, "td"));
  table.tBodies[0].replaceChildren(...left.flatMap((cell, i) => {
    if (cell.dataset.result === right[i].dataset.result) return [];
    const row = document.createElement("tr");
    row.append(...[cell.parentNode.cells[0], cell, right[i]].map((part) => Object.assign(part.cloneNode(true), { hidden: false })));
    return [row];
  }));
  comparison.querySelector("output").textContent = `${table.tBodies[0].rows.length} of ${left.length} requirements differ.`;
}

function show() {
  const comparing = a.value !== "" && b.value !== "";
  const fits = (choice, value) => choice.value === "all" || choice.value === value;
  for (const group of groups) {
    for (const cell of group.querySelectorAll("[data-mode]")) cell.hidden = !fits(mode, cell.dataset.mode);
    group.hidden = comparing || !fits(host, group.dataset.host) || !fits(arch, group.dataset.arch) ||
      !group.querySelector("[data-mode]:not([hidden])");
  }
  comparison.hidden = !comparing;
  document.getElementById("nothing").hidden = comparing || groups.some((group) => !group.hidden);
  if (comparing) compare();
}

form.addEventListener("change", ({ target }) => {
  // A host has one architecture, so the latest choice wins.
  if (target === host) arch.value = "all";
  if (target === arch) host.value = "all";
  if (target !== a && target !== b) a.value = b.value = "";
  history.replaceState(null, "", "?" + new URLSearchParams(new FormData(form)) + "#results");
  show();
});

const asked = new URLSearchParams(location.search);
for (const choice of form.elements) {
  if ([...choice.options].some((option) => option.value === asked.get(choice.name))) choice.value = asked.get(choice.name);
}
// A link to a row shows that row's table.
const row = document.getElementById(decodeURIComponent(location.hash.slice(1)));
if (row?.closest(".group") && !location.search) {
  host.value = row.closest(".group").dataset.host;
  mode.value = "all";
}
form.hidden = false;
show();
row?.scrollIntoView();

// A link to a fault opens it.
const open = () => document.querySelector("details:target")?.setAttribute("open", "");
addEventListener("hashchange", open);
open();
