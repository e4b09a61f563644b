// Uses the page as a person would, and reports what it shows.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const text = (selector) => one(selector).textContent.trim();
  const click = (target) => target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  const withText = (selector, part) => all(selector).find((each) => each.textContent.includes(part));
  const search = (words) => {
    one("#search").value = words;
    one("#search").dispatchEvent(new Event("input"));
  };

  report.push(`requests: ${performance.getEntriesByType("resource").length + all("[src], [href]").length}`);
  const colours = all(".cluster path").map((box) => box.getAttribute("fill"));
  report.push(`boxes: ${colours.length}, hottest: ${colours.sort()[0]}`);
  report.push(`first input: ${text("#n0 text")}`);

  click(withText(".node", "erf"));
  report.push(`injected: ${all("img, b").length}`);
  report.push(`source: ${text("#source .here")}`);
  const panes = all("#panes pre").map((pane) => pane.getBoundingClientRect());
  const visible = panes.every((pane) => pane.width > 300 && pane.height > 100 && pane.bottom <= innerHeight);
  // The operator may have several kernels, of which one computes it.
  const shown = (pane, part) => all("#about button").some((_, i) => {
    click(all("#about button")[i]);
    return part.test(text(pane));
  });
  report.push(`stages: ${shown("#stages", /erf\(/)}, loops: ${shown("#loops", /erf\(/)}, ` +
              `assembly: ${shown("#assembly", /ret/)}, side by side: ${visible}`);
  report.push(`about: ${text("#about")}`);

  search("NN.Dense");
  const first = text("#matches");
  one("#search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
  report.push(`search: ${first}, then ${text("#matches")}, marked ${all(".match").length}, at ${text("#where")}`);
  search("softmax");
  report.push(`${text("#matches")}, marked ${all(".match").length}`);

  click(withText("nav button", "Kernels"));
  click(one("tbody tr"));
  report.push(`kernels: ${all("tbody tr").length}, a row leads to ${one("main:not([hidden])").id}`);

  click(withText("nav button", "Passes"));
  click(withText("#steps button", "fuse"));
  report.push(`fuse adds: ${text("#changes .added")}`);
  report.push(`unchanged: ${all("#steps button:disabled span:first-child").map((step) => step.textContent)}`);
}
