// Shows what the link names: a slide, a target and a model, all from one version of the results.

import { Outdated, Unreachable, get, getJson } from "./api.js";
import { $, addLine, element, fillMenu, setLines } from "./dom.js";
import { bindKeys } from "./keys.js";
import { Layers } from "./layers.js";
import { SlideList, isTraining } from "./list.js";
import { Stage } from "./stage.js";

const POLL_MS = 2000;

const stage = new Stage({
  onPoint: (point) => layers.read(stage.layers.heat?.rankAt(point)),
  // OpenSeadragon does not pass on why a picture failed, so it is asked for again.
  onError: (route) => get(route),
});
const layers = new Layers(stage);
const list = new SlideList((slide) => go({ slide: slide.id }));

/** What is on the page. `turn` counts the calls of `show`, so that late replies change nothing. */
let shown = {};
let turn = 0;
/** The results' version, and the replies of it that the list is made from. */
let version = await getJson("version");
let replies = new Map();
let notice = "";

const versioned = (route) => `${route}?version=${version}`;

async function recall(route) {
  const known = replies;
  if (!known.has(route)) known.set(route, await getJson(versioned(route)));
  return known.get(route);
}

const readLink = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const linkTo = (names) => `#${new URLSearchParams(Object.entries(names).filter(([, name]) => name))}`;

function go(changes) {
  const link = linkTo({ ...readLink(), ...changes });
  if (link !== location.hash) history.pushState(null, "", link);
  notice = "";
  // At once, so that a quick second key steps on from here.
  if (changes.slide) list.current = list.slides.find(({ id }) => id === changes.slide);
  // Another target need not have the same model, which is then no fault of the link.
  return show({ isTyped: false });
}

async function show({ isTyped = true, isRefresh = false } = {}) {
  const [mine, link] = [++turn, readLink()];
  const study = await recall("study");
  const t = Math.max(0, study.targets.indexOf(link.target));
  const target = await recall(`targets/${t}`);
  const m = Math.max(0, target.models.findIndex(({ id }) => id === link.model));
  const model = target.models[m] && (await recall(`targets/${t}/${m}`));
  if (mine !== turn) return;

  if (target !== shown.target || model !== shown.model) fillList(study, target, model);
  const slide = link.slide ? list.slides.find(({ id }) => id === link.slide) : list.shown[0] ?? list.slides[0];
  const names = { slide: slide?.id, target: study.targets[t], model: target.models[m]?.id };
  const unknown = Object.keys(names).filter((key) => link[key] && link[key] !== names[key]);
  const hasFallenBack = (key) => key === "slide" || (isTyped && names[key]);
  setLines("warnings", [
    notice,
    ...target.warnings,
    ...unknown.filter(hasFallenBack).map((key) => `There is no ${key} "${link[key]}" to show.`),
  ]);
  // While a run is under way there are no models, and the link's comes back after it.
  history.replaceState(null, "", linkTo({ ...names, slide: link.slide ?? names.slide, model: names.model ?? link.model }));
  fillMenu("target", study.targets.map((name) => [name, name]), names.target, study.targets[0] ? 1 : 2);
  fillMenu("model", target.models.map(({ id, name }) => [name, id]), names.model, 1);
  list.mark(slide);
  showPrediction(slide);

  const isOpen = slide && slide.id === shown.id && layers.about;
  const hasScores = isOpen && !isRefresh && model === shown.model && layers.scores;
  shown = { target, model, id: slide?.id };
  if (!hasScores) layers.setScores(null);
  if (!isOpen) closeSlide();
  if (!slide) return;
  if (!isOpen || isRefresh || layers.about.version !== version) {
    const about = await getJson(versioned(slide.route));
    if (mine !== turn) return;
    Object.assign(about, { version, maskRoute: about.hasMask && versioned(`${slide.route}/mask`) });
    stage.open(about, (...place) => versioned([slide.route, ...place].join("/")), isOpen);
    layers.setSlide(about);
  }
  layers.about.notes.forEach((note) => addLine("notes", note));
  if (hasScores) return;
  const scores = slide.prediction?.hasHeatmap && (await getJson(versioned(`${slide.route}/scores/${t}/${m}`)));
  if (mine === turn) layers.setScores(scores || null, whyNoHeatmap(slide, model));
}

function fillList(study, target, model) {
  $("score-name").textContent = model ? target.scoreName : "";
  $("rule").textContent = model ? [model.rule, target.mistakeRule].filter(Boolean).join(" ") : "";
  // Scores of another target are on another scale.
  if (shown.target && shown.target.title !== target.title) $("least").value = $("most").value = "";
  list.fill(
    study.slides.map((slide, n) => ({
      ...slide,
      ...target.slides[n],
      prediction: model?.slides[n],
      route: `slides/${n}`,
    })),
  );
}

function showPrediction(slide) {
  $("title").textContent = slide?.id ?? "";
  document.title = [slide?.id, "hemil"].filter(Boolean).join(" · ");
  const { prediction, outcome, excluded, change } = slide ?? {};
  const parts = slide ? [element("b", outcome ?? "no outcome")] : [];
  if (prediction) parts.push(" · ", element("span", prediction.text));
  if (slide && isTraining(slide)) parts.push(` · training slide${prediction ? ", out of fold" : ""}`);
  $("prediction").replaceChildren(...parts);
  $("prediction").className = prediction?.mistake ? "wrong" : "";
  setLines("notes", [change, excluded && `Excluded: ${excluded}`, prediction?.flags && `Flagged: ${prediction.flags}`]);
}

function whyNoHeatmap(slide, model) {
  if (slide.excluded) return "None: the slide is excluded";
  if (!model) return "None until a run finishes";
  return slide.prediction ? "None was drawn" : "None: no prediction";
}

function closeSlide() {
  stage.close();
  layers.setSlide(null);
}

/** Start afresh if the results or the sheets have changed on disk. */
async function refresh() {
  const now = await getJson("version");
  if (now === version && !shown.isLost) return;
  if (now !== version) notice = `The study changed on disk, and was read again at ${new Date().toLocaleTimeString()}.`;
  [version, replies, shown.isLost] = [now, new Map(), false];
  await show({ isRefresh: true }).catch((error) => {
    if (!replies.has("study") && !(error instanceof Outdated)) showNothing(error.message);
    else throw error;
  });
}

/** Leave no results on the page that may no longer be the study's. */
function showNothing(reason) {
  shown = {};
  list.fill([]);
  showPrediction();
  layers.setScores(null);
  closeSlide();
  setLines("warnings", [reason]);
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  const error = event.reason;
  if (error instanceof Outdated) return refresh();
  shown.isLost ||= error instanceof Unreachable;
  addLine(error instanceof Unreachable || !shown.id ? "warnings" : "notes", error.message);
});
addEventListener("popstate", () => show());
$("target").onchange = () => go({ target: $("target").value });
$("model").onchange = () => go({ model: $("model").value });
$("home").onclick = () => stage.home();
bindKeys({ list, layers, stage });
setInterval(refresh, POLL_MS);
show();
