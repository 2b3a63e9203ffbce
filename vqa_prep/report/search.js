"use strict";
// Without scripts the page still shows every example; this only filters them.
const byId = (id) => document.getElementById(id);
const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const FIRST = 12;

if (byId("cards")) {
  const cards = [...byId("cards").children].map((node) => ({ node, text: fold(node.textContent) }));
  const whole = byId("shown").textContent;
  let limit = FIRST;

  const update = () => {
    const words = fold(byId("search").value).split(/\s+/);
    const split = byId("split").value;
    const flag = byId("flag").value;
    let matches = 0;
    for (const { node, text } of cards) {
      const fits =
        words.every((word) => text.includes(word)) &&
        (!split || node.dataset.split === split) &&
        (!flag || node.dataset.flags.split(" ").includes(flag));
      node.hidden = !(fits && ++matches <= limit);
    }
    byId("shown").textContent = matches < cards.length ? `${matches} of ${whole}` : whole;
    byId("none").hidden = matches > 0;
    byId("more").hidden = matches <= limit;
    byId("more").textContent = `Show all ${matches}`;
    byId("cards").dataset.boxes = byId("boxes").value;
  };

  for (const id of ["search", "split", "flag", "boxes"]) byId(id).addEventListener("input", update);
  byId("more").addEventListener("click", () => {
    limit = Infinity;
    update();
  });
  update();
}
