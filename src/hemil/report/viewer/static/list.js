// The slide list, with its filters and orders. Users' words go in as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

const PAGE = 300;
const byText = new Intl.Collator(undefined, { numeric: true }).compare;
export const isTraining = (slide) => slide.split === "train" || slide.split === "val";

const SHOWS = {
  all: () => true,
  heatmaps: (slide) => !isTraining(slide),
  training: isTraining,
  wrong: (slide) => slide.verdict?.wrong,
  flagged: (slide) => slide.verdict?.flags,
};

// Slides with no value go last in every order.
const ORDERS = {
  score: (a, b) => (b.verdict?.score ?? -1) - (a.verdict?.score ?? -1),
  lowest: (a, b) => (a.verdict?.score ?? 2) - (b.verdict?.score ?? 2),
  error: (a, b) => (b.verdict?.error ?? -1) - (a.verdict?.error ?? -1),
  cohort: (a, b) => byText(a.cohort, b.cohort),
  name: () => 0,
};

export class SlideList {
  constructor(slides, onChoose) {
    Object.assign(this, { slides, onChoose, shown: [], limit: PAGE, current: null });
    const cohorts = [...new Set(slides.map((slide) => slide.cohort))].sort(byText);
    $("cohort").append(...cohorts.map((cohort) => new Option(cohort, cohort)));
    for (const id of ["search", "cohort", "show", "sort", "least", "most"]) {
      $(id).addEventListener("input", () => this.update());
    }
    $("more").onclick = () => this.#draw(this.limit + PAGE);
  }

  update() {
    const words = $("search").value.trim().toLowerCase();
    const cohort = $("cohort").value;
    const [least, most] = [Number($("least").value || 0), Number($("most").value || 1)];
    const inRange = (score) => (least <= 0 && most >= 1) || (score >= least && score <= most);
    const order = ORDERS[$("sort").value];
    this.shown = this.slides
      .filter(SHOWS[$("show").value])
      .filter((slide) => (!cohort || slide.cohort === cohort) && inRange(slide.verdict?.score))
      .filter((slide) => `${slide.id}\n${slide.label ?? ""}`.toLowerCase().includes(words))
      .sort((a, b) => order(a, b) || byText(a.id, b.id));
    $("count").textContent = `${this.shown.length} of ${this.slides.length} slides`;
    this.#draw(PAGE);
  }

  choose(slide) {
    this.current = slide;
    const place = this.shown.indexOf(slide);
    if (place >= this.limit && place < this.limit + PAGE) this.#draw(this.limit + PAGE);
    $("slides").querySelector("[aria-current]")?.removeAttribute("aria-current");
    const button = $("slides").children[place]?.firstChild;
    button?.setAttribute("aria-current", "true");
    button?.scrollIntoView({ block: "nearest" });
    this.onChoose(slide);
  }

  step(by) {
    const slide = this.shown[this.shown.indexOf(this.current) + by];
    if (slide) this.choose(slide);
  }

  #draw(limit) {
    this.limit = limit;
    $("slides").replaceChildren(...this.shown.slice(0, limit).map((slide) => this.#row(slide)));
    $("more").hidden = this.shown.length <= limit;
  }

  #row(slide) {
    const { verdict } = slide;
    const marks = [verdict?.wrong && "✗ wrong", verdict?.flags && "⚑ flagged"].filter(Boolean);
    const about = [slide.label, isTraining(slide) ? "training" : slide.split];
    if ($("cohort").length > 2) about.push(slide.cohort);
    const button = element("button");
    button.append(
      element("span", slide.id),
      element("span", verdict ? verdict.score.toFixed(2) : ""),
      element("small", about.filter(Boolean).join(" · ")),
      element("small", marks.join(" "), verdict?.wrong ? "wrong" : ""),
    );
    button.title = slide.id;
    button.onclick = () => this.choose(slide);
    if (slide === this.current) button.setAttribute("aria-current", "true");
    const row = element("li");
    row.append(button);
    return row;
  }
}
