// Opens and leaves the blocks of a folded page, and reports what it shows.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const titles = (selector) => all(`${selector} text:first-of-type`).map((each) => each.textContent).sort();
  const click = (target) => target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  const where = () => (one("#blocks").hidden ? "whole" : one("#block").textContent);

  report.push(`${where()}: ${titles(".node")}`);
  click(one(".fold"));
  report.push(`${where()}: ${titles(".node:not(.neighbour)")} beside ${titles(".neighbour")}`);
  click(one("#next"));
  click(all(".neighbour").find((each) => each.textContent.includes("%w")));
  report.push(`${where()}: at ${titles(".node.chosen")}`);

  one("#search").value = "%past17";
  one("#search").dispatchEvent(new Event("input"));
  report.push(`${where()}: at ${titles(".node.chosen")}`);
  click(one("#overview"));
  report.push(`${where()}: ${all(".fold.match").length} marked`);
}
