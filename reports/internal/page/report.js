// The page reads without this script. It copies a command or a bug report.
async function copy(button) {
  const text = button.closest(".copyable").querySelector("textarea");
  text.select();
  // A page that is served over plain HTTP has no navigator.clipboard.
  const copied = await navigator.clipboard?.writeText(text.value).then(() => true, () => false) || document.execCommand("copy");
  button.focus();
  button.nextElementSibling.textContent = copied ? "Copied." : "It is selected: press Ctrl+C.";
  if (!copied) text.select();
}

for (const button of document.querySelectorAll(".copyable button")) {
  button.hidden = false;
  button.addEventListener("click", () => copy(button));
}

// The key C copies the first bug report of the case that has the focus, or that the link names.
addEventListener("keydown", (event) => {
  if (event.key !== "c" || event.ctrlKey || event.metaKey || event.altKey) return;
  const button = (document.activeElement.closest(".case") ?? document.querySelector(":target")?.closest(".case"))?.querySelector(".bug button");
  if (button) copy(button);
});
