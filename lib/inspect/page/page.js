"use strict";
// Everything from the model goes into the document as text, never as markup.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const profiled = data.kernels.some((kernel) => kernel.time);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(action, ...children) {
  const made = element("button", "", ...children);
  made.onclick = action;
  return made;
}

function choose(all, isChosen) {
  [...all].forEach((each, i) => each.classList.toggle("chosen", isChosen(each, i)));
}

const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;
const duration = (us) => (us >= 1000 ? `${(us / 1000).toFixed(2)} ms` : `${us.toFixed(us < 10 ? 2 : 1)} µs`);
const unbroken = (schedule) => schedule.replaceAll(" < ", "\u00a0<\u00a0");
const linesOf = (text) => text.replace(/\n$/, "").split("\n");

// Code

const TOKENS = new RegExp([
  /(?<comment>\/\/.*|\/\*.*?\*\/|# .*)/,
  /(?<string>"(?:[^"\\]|\\.)*")/,
  /(?<name>[%@][\w./]+)/,
  /(?<keyword>\b(?:def|fn|op|pattern|rewrite|compute|let|var|for|in|if|else|kernel|out|parallel)\b)/,
  /(?<number>(?<![\w.])\d[\w.]*)/,
].map((part) => part.source).join("|"), "g");
const MOST_COLOURED_LINES = 4000;

function codeLine(text, coloured) {
  const line = element("div");
  let done = 0;
  for (const match of coloured ? text.matchAll(TOKENS) : []) {
    const kind = Object.keys(match.groups).find((key) => match.groups[key] !== undefined);
    line.append(text.slice(done, match.index), element("span", kind, match[0]));
    done = match.index + match[0].length;
  }
  line.append(text.slice(done));
  return line;
}

/** Fills a pane, and gives the elements of its lines. */
function showCode(pane, lines) {
  const made = lines.map((text) => codeLine(text, lines.length <= MOST_COLOURED_LINES));
  pane.replaceChildren();
  for (const line of made) pane.append(line);
  pane.scrollTo(0, 0);
  return made;
}

/** Scrolls to the longest of the most deeply nested loops, which is where the time goes. */
function showHottestLoop(pane, lines, loops) {
  const hottest = loops.reduce((a, b) => ((b.depth - a.depth || b.length - a.length) > 0 ? b : a), loops[0]);
  const top = hottest ? lines[Math.max(0, hottest.start - 2)].offsetTop : 0;
  if (top > pane.clientHeight / 2) pane.scrollTo(0, top);
}

/** The lines that `depthOf` takes for the start of a loop. Each loop ends at the next line that `ends` picks. */
function loopsIn(lines, depthOf, ends) {
  return lines.flatMap((line, start) => {
    const depth = depthOf(line);
    if (depth === undefined) return [];
    let end = start + 1;
    while (end < lines.length && !ends.test(lines[end])) ++end;
    return [{ start, depth, length: end - start }];
  });
}

/** Aligns the operands, and drops the comments that only say an instruction again. */
const tidyAssembly = (line) => line.replace(/\s+# [xyz]mm\d+ .*/, "").replace(/^ +#/, "#")
  .replace(/^\t(\S+)\s*/, (_, mnemonic) => `  ${mnemonic.padEnd(13)} `);

function showKernel(kernel) {
  const code = data.code[kernel?.code];
  const absent = kernel ? "// External code." : "";
  showCode($("stages"), linesOf(kernel?.stages || absent));
  const loops = linesOf(code?.loops ?? absent);
  showHottestLoop($("loops"), showCode($("loops"), loops),
                  loopsIn(loops, (line) => line.match(/^( *)for /)?.[1].length, /[{}]$/));
  const assembly = linesOf(code?.assembly ?? absent).map(tidyAssembly);
  showHottestLoop($("assembly"), showCode($("assembly"), assembly),
                  loopsIn(assembly, (line) => line.match(/Inner Loop Header: Depth=(\d+)/)?.[1], /^\.LBB|%bb\./));
}

function showSource(position) {
  const REACH = 200;
  if (!position) return showCode($("source"), []);
  const first = Math.max(1, position.line - REACH);
  const lines = showCode($("source"), data.files[position.file].slice(first - 1, position.line + REACH));
  if (position.file > 0) lines.forEach((line, i) => (line.dataset.line = first + i));
  const here = lines[position.line - first];
  here?.classList.add("here");
  here?.scrollIntoView({ block: "center" });
}

// The graph

// Sheet 0 is the whole graph, with one node for each fold: a run of like blocks. Each block has a sheet of its own.
const canvas = $("canvas");
const foldOf = (sheet) => data.folds.find(({ first, blocks }) => sheet >= first && sheet < first + blocks);
let shownSheet;
let svg;
let natural;
let scale = 1;
let selected;
let matches = [];

/** The elements of this sheet's nodes, each with its number. */
const shownShapes = () => [...svg.querySelectorAll(".node:not(.fold)")].map((shape) => [shape, +shape.id.slice(1)]);

function markShapes() {
  for (const [shape, i] of shownShapes()) {
    shape.classList.toggle("chosen", i === selected);
    shape.classList.toggle("match", matches[i] === true);
  }
  const matching = new Set([...new Set(data.sheetOf.filter((_, i) => matches[i]))].map(foldOf));
  data.folds.forEach((fold, i) => $(`fold${i}`)?.classList.toggle("match", matching.has(fold)));
}

function showSheet(sheet) {
  if (sheet === shownSheet) return;
  const fold = foldOf(sheet);
  const staysInFold = fold && fold === foldOf(shownSheet);
  const { scrollLeft, scrollTop } = canvas;
  shownSheet = sheet;
  svg = new DOMParser().parseFromString(data.sheets[sheet], "image/svg+xml").documentElement;
  for (const title of svg.querySelectorAll("title")) title.remove();
  canvas.replaceChildren(svg);
  natural = svg.viewBox.baseVal;
  listenToSheet();
  markShapes();

  $("blocks").hidden = !fold;
  if (fold) {
    $("block").textContent = fold.blocks === 1 ? "Section" : `Block ${sheet - fold.first + 1} of ${fold.blocks}`;
    $("previous").disabled = sheet === fold.first;
    $("next").disabled = sheet === fold.first + fold.blocks - 1;
  }
  // Text that is small enough to fit a wide graph cannot be read.
  zoom(staysInFold ? scale : Math.min(1.25, Math.max(data.folds.length > 0 ? 0.8 : 1.1, scaleForWidth())));
  if (staysInFold) canvas.scrollTo(scrollLeft, scrollTop);
}

const centre = (id) => $(id)?.scrollIntoView({ block: "center", inline: "center" });

function showFold(fold) {
  showSheet(0);
  centre(`fold${data.folds.indexOf(fold)}`);
}

function listenToSheet() {
  for (const [shape, i] of shownShapes()) shape.onclick = () => (data.sheetOf[i] === shownSheet ? select : reveal)(i);
  for (const shape of svg.querySelectorAll(".fold")) {
    const { first } = data.folds[shape.id.slice("fold".length)];
    shape.onclick = () => reveal(data.nodes.findIndex((node, i) => node.call && data.sheetOf[i] === first));
  }
  for (const box of svg.querySelectorAll(".cluster")) {
    // Graphviz does not put a box's nodes inside its element.
    box.onclick = () => {
      const outer = box.getBoundingClientRect();
      const inside = shownShapes().filter(([shape]) => {
        const { left, right, top, bottom } = shape.getBoundingClientRect();
        return left >= outer.left && right <= outer.right && top >= outer.top && bottom <= outer.bottom;
      });
      if (inside.length > 0) select(Math.min(...inside.map(([, i]) => i)));
    };
  }
}

function zoom(wanted) {
  const middleX = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
  const middleY = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
  scale = Math.min(4, Math.max(0.005, wanted));
  svg.setAttribute("width", natural.width * scale);
  svg.setAttribute("height", natural.height * scale);
  canvas.scrollTo(middleX * canvas.scrollWidth - canvas.clientWidth / 2,
                  middleY * canvas.scrollHeight - canvas.clientHeight / 2);
}

const scaleForWidth = () => (canvas.clientWidth - 24) / natural.width;

function timeText(time) {
  return `${duration(time.us)}, ${percent(time.share)} of a call; ${time.gflops.toFixed(1)} GFLOP/s, ` +
         `${time.gbs.toFixed(1)} GB/s; ${percent(time.ofLimit, 0)} of the ${time.limit} limit`;
}

const slowestOf = (numbers) =>
  numbers.reduce((a, b) => (profiled && data.kernels[b].time.us > data.kernels[a].time.us ? b : a), numbers[0]);

/** Shows a node with one of its kernels. A kernel that copies an input has no node. */
function select(index, number = slowestOf(data.nodes[index].kernels)) {
  const node = data.nodes[index];
  const kernel = data.kernels[number];
  selected = index;
  markShapes();

  const rows = [];
  if (node) {
    const value = node.call ? `${node.call} → ${node.type}` : `${node.title}: ${node.type}`;
    rows.push([node.call ? "operator" : "value", element("code", "", value)]);
  }
  if (kernel) {
    const numbers = node?.kernels ?? [number];
    const choices = numbers.map((each) => button(() => select(index, each), `#${each} ${data.kernels[each].name}`));
    choose(choices, (_, i) => numbers[i] === number);
    rows.push(["kernel", element("span", "", ...choices)]);
    if (kernel.time) rows.push(["time", timeText(kernel.time)]);
    rows.push(["schedule", element("code", "", unbroken(kernel.schedule))]);
  } else if (node.noKernel) {
    rows.push(["kernel", node.noKernel]);
  }
  for (const remark of node?.remarks ?? []) rows.push([remark.topic, remark.message]);
  $("about").replaceChildren(...rows.flat().map((cell) => element("div", "", cell)));

  $("where").textContent = node?.where ?? "";
  showSource(node?.source);
  showKernel(kernel);
}

function reveal(index, ...kernel) {
  showTab("graph");
  showSheet(data.sheetOf[index] ?? shownSheet);
  select(index, ...kernel);
  centre(`n${index}`);
}

const revealKernel = (number) => reveal(data.nodes.findIndex((node) => node.kernels.includes(number)), number);

function setUpGraph() {
  $("overview").onclick = () => showFold(foldOf(shownSheet));
  $("previous").onclick = () => showSheet(shownSheet - 1);
  $("next").onclick = () => showSheet(shownSheet + 1);
  $("smaller").onclick = () => zoom(scale / 1.3);
  $("larger").onclick = () => zoom(scale * 1.3);
  $("fit").onclick = () => zoom(Math.min(scaleForWidth(), (canvas.clientHeight - 24) / natural.height));
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(scale * Math.exp(-event.deltaY / 400));
  }, { passive: false });
  canvas.onmousemove = (event) => {
    if (event.buttons === 1) canvas.scrollBy(-event.movementX, -event.movementY);
  };
  $("legend").hidden = !profiled;
  $("picture").classList.toggle("wide", data.folds.length > 0);
  showSheet(0);
}

function setUpSearch() {
  const texts = data.nodes.map((node) =>
    [node.title, node.name && `%${node.name}`, node.where.replace(data.title, ""), node.type,
     ...node.kernels.map((number) => `#${number} ${data.kernels[number].name}`)].join(" ").toLowerCase());
  let found = [];
  let current = 0;
  const visit = (step) => {
    current = found.length > 0 ? (current + step + found.length) % found.length : 0;
    $("matches").textContent = found.length > 0 ? `${current + 1} of ${found.length}` : $("search").value && "no match";
    if (found.length > 0) reveal(found[current]);
  };
  $("search").oninput = () => {
    const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    matches = texts.map((text) => words.length > 0 && words.every((word) => text.includes(word)));
    markShapes();
    found = [...matches.keys()].filter((i) => matches[i]);
    current = 0;
    visit(0);
  };
  $("search").onkeydown = (event) => {
    if (event.key === "Enter") visit(event.shiftKey ? -1 : 1);
  };
}

// The kernels

function setUpKernels() {
  const figures = !profiled ? {} : {
    "time": (time) => duration(time.us),
    "share": (time) => percent(time.share),
    "GFLOP/s": (time) => time.gflops.toFixed(1),
    "GB/s": (time) => time.gbs.toFixed(1),
    "of the limit": (time) => `${percent(time.ofLimit, 0)} ${time.limit}`,
  };
  const row = (tag, number, name, values, schedule) =>
    element("tr", "", element(tag, "figure", number), element(tag, "", name),
            ...values.map((value) => element(tag, "figure", value)), element(tag, "", schedule));
  $("kernels").querySelector("thead").append(row("th", "#", "kernel", Object.keys(figures), "schedule"));
  const numbers = [...data.kernels.keys()];
  if (profiled) numbers.sort((a, b) => data.kernels[b].time.us - data.kernels[a].time.us);
  for (const number of numbers) {
    const { name, time, schedule } = data.kernels[number];
    const made = row("td", number, name, Object.values(figures).map((figure) => figure(time)), unbroken(schedule));
    made.onclick = () => revealKernel(number);
    $("kernels").querySelector("tbody").append(made);
  }
}

// The passes

const LONG_CONSTANT = /(\bconst\(\[(?:[^,()]*,){3})[^()]{40,}\)/g;
let shownStep = 0;

function showStep(index) {
  const CONTEXT = 3;
  shownStep = index;
  const { name, diff } = data.steps[index];
  choose($("steps").querySelectorAll("button"), (_, i) => i === index);
  $("step").textContent = `After ${name}`;
  const all = linesOf(diff.replace(LONG_CONSTANT, "$1 …)"));
  const changed = (line) => line[0] !== " ";
  const whole = $("whole").checked || !all.some(changed);
  const kept = [];
  let skipped = 0;
  all.forEach((line, i) => {
    const near = whole || all.slice(Math.max(0, i - CONTEXT), i + CONTEXT + 1).some(changed);
    if (!near) ++skipped;
    if (skipped > 0 && (near || i === all.length - 1)) kept.push(`⋯ ${count(skipped, "unchanged line")}`);
    if (!near) return;
    skipped = 0;
    kept.push(line);
  });
  const classes = { "+": "added", "-": "removed", "⋯": "folded" };
  showCode($("changes"), kept).forEach((line, i) => (line.className = classes[kept[i][0]] ?? ""));
}

function setUpPasses() {
  data.steps.forEach(({ level, name, diff }, i) => {
    if (level !== data.steps[i - 1]?.level) $("steps").append(element("h3", "", level));
    const marked = (mark) => linesOf(diff).filter((line) => line[0] === mark).length;
    const size = diff === undefined ? "no change" : marked("+") + marked("-") > 0 ? `+${marked("+")} −${marked("-")}` : "";
    const made = button(() => showStep(i), element("span", "", name), element("span", "", size));
    made.disabled = diff === undefined;
    $("steps").append(made);
  });
  $("whole").onchange = () => showStep(shownStep);
  showStep(Math.max(0, data.steps.findIndex((step) => /^[-+]/m.test(step.diff ?? ""))));
}

// The page

function showTab(name) {
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== name;
  choose(document.querySelectorAll("nav button"), (tab) => tab.dataset.tab === name);
}

document.title = $("title").textContent = data.title.split("/").pop();
const total = data.kernels.reduce((sum, kernel) => sum + (kernel.time?.us ?? 0), 0);
$("summary").textContent = [
  count(data.nodes.filter((node) => node.call).length, "operator"),
  count(data.kernels.length, "kernel"),
  ...(profiled ? [`${duration(total)} a call`] : []),
  `${data.cpu}, ${count(data.threads, "thread")}`,
].join(" · ");
for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => showTab(tab.dataset.tab);

showTab("graph");
setUpGraph();
setUpSearch();
setUpKernels();
setUpPasses();
if (data.kernels.length > 0) {
  revealKernel(slowestOf([...data.kernels.keys()]));
} else if (data.nodes.length > 0) {
  reveal(Math.max(0, data.nodes.findIndex((node) => node.call)));
}
if (data.folds.length > 0) showFold(data.folds[0]);
if (["#kernels", "#passes"].includes(location.hash)) showTab(location.hash.slice(1));
