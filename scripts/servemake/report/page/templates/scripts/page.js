// The page reads without its scripts. They share one scope, and this one comes first.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const element = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
document.body.classList.add("scripts");

// The keyboard can scroll only what can take the focus.
for (const box of all(".scroll")) box.tabIndex = 0;

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.tagName === "DETAILS") target.open = true;
}
addEventListener("hashchange", openTarget);
openTarget();
