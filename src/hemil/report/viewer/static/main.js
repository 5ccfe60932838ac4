// Connects the slide list, the controls and the keys to the stage.

import { $, SlideList, element, isTraining } from "./list.js";
import { Heat } from "./overlay.js";
import { Stage } from "./stage.js";

const PAN_PX = 120;

async function get(route) {
  const reply = await fetch(route).catch(() => {
    throw new Error("The viewer has stopped. Run `hemil view` again and open its new URL.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}
const getJson = async (route) => (await get(route)).json();

function note(text) {
  const lines = $("notes").textContent.split("\n");
  $("notes").textContent = [...new Set([...lines, text])].filter(Boolean).join("\n");
}
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  note(event.reason.message);
});

const study = await getJson("study");
study.slides.forEach((slide, number) => (slide.route = `slides/${number}`));
const stage = new Stage({ onPoint: (point) => read(stage.layers.heat?.rankAt(point)), onError: note });
const list = new SlideList(study.slides, openSlide);
// What is loaded for the open slide. Each slide gets a new one, so late replies change nothing.
let open = {};
let wanted = "evidence";
let hidden = false;

async function openSlide(slide) {
  const mine = (open = { rank: -1 });
  history.replaceState(null, "", `#${new URLSearchParams({ slide: slide.id })}`);
  $("title").textContent = slide.id;
  stage.close();
  showVerdict(slide);
  showLayers();
  const about = await getJson(slide.route);
  if (open !== mine) return;
  open.about = about;
  stage.open(about, slide.route);
  showVerdict(slide);
  showLayers();
  await Promise.all([showMask(), loadScores()]);
}

async function loadScores() {
  const [mine, model] = [open, $("model").value];
  const scores = model && (await getJson(`${list.current.route}/scores/${model}`));
  if (open !== mine || model !== $("model").value) return;
  Object.assign(open, { scores, rank: -1 });
  showLayers();
}

/** Show another model at the same place and zoom, so that models can be compared. */
async function changeModel() {
  open.scores = null;
  stage.show({ focus: -1 });
  showLayers();
  await Promise.all([loadScores(), loadVerdicts().then(() => showVerdict(list.current))]);
}

function showVerdict(slide) {
  const { verdict } = slide;
  const parts = slide.label === null ? ["No label"] : ["Label ", element("b", slide.label)];
  if (verdict) {
    const score = `probability of ${study.positive ?? verdict.predicted} ${verdict.score.toFixed(2)}`;
    parts.push(" · predicted ", element("b", verdict.predicted), ` · ${score}`);
  }
  if (isTraining(slide)) parts.push(verdict ? " · training slide, out of fold" : " · training slide");
  $("verdict").replaceChildren(...parts);
  $("verdict").className = verdict?.wrong ? "wrong" : "";
  $("notes").textContent = "";
  [verdict?.flags && `Flagged: ${verdict.flags}`, ...(open.about?.notes ?? [])].forEach(note);
}

/** Fill the heatmap menu for the open slide and draw the chosen layer. */
function showLayers() {
  const { scores, about } = open;
  const names = scores ? [...scores.classes.map((name) => `Evidence for ${name}`), "Attention"] : [];
  const none = about && !scores && isTraining(list.current) ? "None for training slides" : "None";
  $("layer").replaceChildren(...names.map((name, i) => new Option(name, i)), new Option(none, -1));
  for (const id of ["layer", "opacity", "next", "previous"]) $(id).disabled = !scores;
  $("mask").disabled = !about?.hasMask;
  $("outlines").disabled = !about?.outlines.length;

  const attention = wanted === "attention";
  let heat = null;
  if (scores) {
    const layer = attention ? names.length - 1 : scores.classes.indexOf(open.name ?? scores.shown);
    const stops = study.ramps[wanted];
    heat = new Heat(scores, scores.evidence[layer] ?? scores.attention, stops);
    $("layer").value = hidden ? -1 : layer;
    $("legend-name").textContent = names[layer];
    $("legend-top").textContent = attention ? "slide's highest" : "1";
    $("legend").querySelector("i").style.background = `linear-gradient(to right, ${stops})`;
  }
  $("legend").hidden = !scores || hidden;
  const opacity = hidden ? 0 : $("opacity").value;
  stage.show({ heat, opacity, outlines: $("outlines").checked });
  read(open.rank);
}

function chooseLayer(layer, name) {
  [wanted, hidden] = [layer, false];
  Object.assign(open, { name, rank: -1 });
  stage.show({ focus: -1 });
  showLayers();
}

async function showMask() {
  const mine = open;
  const isOn = () => $("mask").checked && mine.about?.hasMask;
  if (isOn()) mine.mask ??= await createImageBitmap(await (await get(`${list.current.route}/mask`)).blob());
  if (open === mine) stage.show({ mask: isOn() ? mine.mask : null });
}

function read(rank = -1) {
  const { heat } = stage.layers;
  const value = heat?.values[heat.ranked[rank]];
  $("readout").value =
    value === undefined ? "" : `Tile ${rank + 1} of ${heat.ranked.length} by ${wanted}: ${value.toFixed(2)}`;
}

function visit(by) {
  const tile = stage.layers.heat?.ranked[open.rank + by];
  if (tile === undefined) return;
  stage.visit(tile);
  read((open.rank += by));
}

async function loadVerdicts() {
  const model = $("model").value;
  const verdicts = study.models.length ? await getJson(`verdicts/${model}`) : [];
  if (model !== $("model").value) return;
  study.slides.forEach((slide, i) => (slide.verdict = verdicts[i]));
  list.update();
}

function changeOpacity(by) {
  $("opacity").stepUp(by);
  showOpacity();
}

function showOpacity() {
  if (!hidden) return stage.show({ opacity: $("opacity").value });
  toggleHeat();
}

function toggleHeat() {
  hidden = !hidden;
  showLayers();
}

const KEYS = {
  j: () => list.step(1),
  k: () => list.step(-1),
  n: () => visit(1),
  p: () => visit(-1),
  e: () => chooseLayer("evidence"),
  a: () => chooseLayer("attention"),
  h: toggleHeat,
  m: () => $("mask").click(),
  o: () => $("outlines").click(),
  "[": () => changeOpacity(-2),
  "]": () => changeOpacity(2),
  "+": () => stage.zoom(2),
  "=": () => stage.zoom(2),
  "-": () => stage.zoom(0.5),
  0: () => stage.home(),
  "/": () => $("search").focus(),
  "?": () => $("help").click(),
  ArrowLeft: () => stage.pan(-PAN_PX, 0),
  ArrowRight: () => stage.pan(PAN_PX, 0),
  ArrowUp: () => stage.pan(0, -PAN_PX),
  ArrowDown: () => stage.pan(0, PAN_PX),
};

addEventListener("keydown", (event) => {
  const typing = event.target.matches("[type=search], [type=number]");
  const steering = event.key.startsWith("Arrow") && event.target.matches("select, [type=range]");
  // Many keyboards type brackets with AltGr, which some systems report as Ctrl and Alt.
  const chord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (typing && event.key === "Enter") event.target.blur();
  if (typing || steering || chord || !KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
}, { capture: true });

$("layer").onchange = () => {
  const layer = Number($("layer").value);
  const name = open.scores.classes[layer];
  if (layer < 0) toggleHeat();
  else chooseLayer(name === undefined ? "attention" : "evidence", name);
};
$("opacity").oninput = showOpacity;
$("mask").onchange = showMask;
$("outlines").onchange = () => stage.show({ outlines: $("outlines").checked });
$("next").onclick = () => visit(1);
$("previous").onclick = () => visit(-1);
$("home").onclick = () => stage.home();
$("model").onchange = changeModel;

$("model").append(...study.models.map((name, i) => new Option(name, i)));
$("model").parentElement.hidden = !study.models.length;
if (study.models.length) $("score-name").textContent = `probability of ${study.positive ?? "prediction"}`;
const linked = study.slides.find(({ id }) => id === new URLSearchParams(location.hash.slice(1)).get("slide"));
const hasHeatmaps = study.models.length && !study.slides.every(isTraining);
$("show").value = hasHeatmaps && !(linked && isTraining(linked)) ? "heatmaps" : "all";
await loadVerdicts();
list.choose(linked ?? list.shown[0] ?? study.slides[0]);
