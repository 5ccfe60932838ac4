// The slide list, with its filters and orders.

import { $, element, fillMenu } from "./dom.js";

const PAGE = 300;
const FILTERS = ["cohort", "show", "least", "most"];
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
export const isTraining = (slide) => slide.split === "train" || slide.split === "val";

// Each filter, and what it means if no slide passes.
const SHOWS = {
  "": [() => true],
  held: [(slide) => !isTraining(slide), "Every slide is a training slide."],
  training: [isTraining, "No slide is a training slide."],
  heatmaps: [(slide) => slide.prediction?.hasHeatmap, "This model has no heatmaps."],
  wrong: [(slide) => slide.prediction?.mistake, "This model makes no mistake on a labelled slide."],
  flagged: [(slide) => slide.prediction?.flags, "This model flags no slide."],
  excluded: [(slide) => slide.excluded, "No slide is excluded."],
  changed: [(slide) => slide.change, "No slide's row has changed since the run."],
};
const NEED_PREDICTIONS = ["heatmaps", "wrong", "flagged"];

// Slides with no value go last in every order.
const rising = (value) => (a, b) => (value(a) ?? Infinity) - (value(b) ?? Infinity);
const ORDERS = {
  score: rising(({ prediction }) => prediction && -prediction.score),
  lowest: rising(({ prediction }) => prediction?.score),
  error: rising(({ prediction }) => prediction?.mistake),
  cohort: (a, b) => byText(a.cohort, b.cohort),
  name: () => 0,
};

export class SlideList {
  slides = [];
  shown = [];
  limit = PAGE;
  current = null;

  constructor(onChoose) {
    this.onChoose = onChoose;
    for (const id of [...FILTERS, "search", "sort"]) $(id).addEventListener("input", () => this.#update());
    $("more").onclick = () => {
      const first = this.limit;
      this.#draw(first + PAGE);
      $("slides").children[first].firstChild.focus();
    };
    $("clear").onclick = () => {
      for (const id of FILTERS) $(id).value = "";
      this.#update();
      this.focus();
    };
  }

  fill(slides) {
    this.slides = slides;
    const cohorts = [...new Set(slides.map((slide) => slide.cohort))].sort(byText);
    fillMenu("cohort", [["All", ""], ...cohorts.map((name) => [name, name])], $("cohort").value);
    this.#update();
  }

  /** Mark the open slide. The keyboard's focus follows it, if it is in the list. */
  mark(slide) {
    this.current = slide;
    const place = this.shown.indexOf(slide);
    this.#draw(Math.max(this.limit, place < this.limit + PAGE ? place + 1 : 0));
    $("slides").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  step(by) {
    const slide = this.shown[this.shown.indexOf(this.current) + by];
    if (slide) this.onChoose(slide);
  }

  focus() {
    ($("slides").querySelector("[tabindex='0']") ?? $("search")).focus({ preventScroll: true });
  }

  #update() {
    const text = $("search").value.trim().toLowerCase();
    const [cohort, show, least, most] = FILTERS.map((id) => $(id).value);
    const [isShown, whyNone] = SHOWS[show];
    const inRange = (score) => (!least || score >= Number(least)) && (!most || score <= Number(most));
    const order = ORDERS[$("sort").value];
    const found = this.slides.filter((slide) =>
      [slide.id, slide.patient, slide.outcome].some((each) => each?.toLowerCase().includes(text)),
    );
    this.shown = found
      .filter((slide) => isShown(slide) && (!cohort || slide.cohort === cohort))
      .filter((slide) => inRange(slide.prediction?.score))
      .sort((a, b) => order(a, b) || byText(a.id, b.id));
    $("count").textContent = `${this.shown.length} of ${this.slides.length} slides`;

    const nHidden = found.length - this.shown.length;
    const hasPredictions = this.slides.some((slide) => slide.prediction);
    let message = `The filters hide ${nHidden} ${text ? "matching " : ""}slide${nHidden > 1 ? "s" : ""}.`;
    if (!found.length) message = text && `No slide, patient or outcome matches "${$("search").value.trim()}".`;
    else if (!nHidden || (this.shown.length && !text)) message = "";
    else if (!hasPredictions && NEED_PREDICTIONS.includes(show)) message = "There are no predictions yet.";
    else if (!this.slides.some(isShown)) message = whyNone;
    $("hint").firstElementChild.textContent = message;
    $("hint").hidden = !message;
    $("clear").hidden = !nHidden;
    this.#draw(PAGE);
  }

  #draw(limit) {
    const hadFocus = $("slides").contains(document.activeElement);
    const drawn = this.shown.slice(0, (this.limit = limit));
    // The list is one stop for Tab; j and k move within it.
    const stop = drawn.includes(this.current) ? this.current : drawn[0];
    $("slides").replaceChildren(...drawn.map((slide) => this.#row(slide, slide === stop)));
    $("more").hidden = this.shown.length <= limit;
    if (hadFocus) this.focus();
  }

  #row(slide, isStop) {
    const { prediction } = slide;
    const marks = [
      prediction?.mistake && "✗ mistake",
      prediction?.flags && "⚑ flagged",
      slide.excluded && "excluded",
      slide.change && "changed",
    ];
    const about = [slide.outcome, isTraining(slide) ? "training" : slide.split];
    if ($("cohort").length > 2) about.push(slide.cohort);
    const [button, small] = [element("button"), element("small", about.filter(Boolean).join(" · "))];
    small.append(element("b", marks.filter(Boolean).join(" "), prediction?.mistake ? "wrong" : ""));
    button.append(element("span", slide.id), element("span", prediction?.scoreText), small);
    button.tabIndex = isStop ? 0 : -1;
    button.onclick = () => this.onChoose(slide);
    if (slide === this.current) button.setAttribute("aria-current", "true");
    const row = element("li");
    row.append(button);
    return row;
  }
}
