// The controls of what lies over the open slide: heatmap, mask and outlines.

import { get } from "./api.js";
import { $, fillMenu, setUsable } from "./dom.js";
import { Heat } from "./overlay.js";

export class Layers {
  /** The open slide's description; then its tile scores, or the reason why it has none. */
  about = null;
  scores = null;
  whyNone = "None";
  /** The layer that was chosen, by its name. Any other slide that has it shows it too. */
  wanted = null;
  isHidden = false;
  rank = -1;

  constructor(stage) {
    this.stage = stage;
    $("layer").onchange = () => ($("layer").value ? this.choose($("layer").value) : this.toggle());
    $("opacity").oninput = () => this.changeOpacity(0);
    $("mask").onchange = () => this.#showMask();
    $("outlines").onchange = () => stage.show({ outlines: $("outlines").checked });
    $("next").onclick = () => this.visit(1);
    $("previous").onclick = () => this.visit(-1);
  }

  async setSlide(about) {
    this.about = about;
    setUsable("mask", about?.maskRoute);
    setUsable("outlines", about?.outlines.length);
    await this.#showMask();
  }

  setScores(scores, whyNone = "None") {
    Object.assign(this, { scores, whyNone });
    this.#leaveTile();
    this.#draw();
  }

  /** Show a layer by its name, or else the evidence that the slide's heatmap shows. */
  choose(name) {
    [this.wanted, this.isHidden] = [name, false];
    this.#leaveTile();
    this.#draw();
  }

  toggle() {
    this.isHidden = !this.isHidden;
    this.#draw();
  }

  changeOpacity(by) {
    $("opacity").stepUp(by);
    if (this.isHidden) this.toggle();
    else this.stage.show({ opacity: $("opacity").value });
  }

  visit(by) {
    const tile = this.stage.layers.heat?.ranked[this.rank + by];
    if (tile === undefined) return;
    this.stage.visit(tile);
    this.read((this.rank += by));
  }

  read(rank = -1) {
    const { heat } = this.stage.layers;
    const tile = heat?.ranked[rank];
    $("readout").value = tile === undefined ? "" : `Tile ${rank + 1} of ${heat.ranked.length}: ${heat.describe(tile)}`;
  }

  #leaveTile() {
    this.rank = -1;
    this.stage.show({ focus: -1 });
  }

  #draw() {
    const { scores, isHidden } = this;
    const layers = scores?.layers ?? [];
    const layer = layers.find(({ name }) => name === this.wanted) ?? layers[0];
    const pairs = [...layers.map(({ name }) => [name, name]), [scores ? "None" : this.whyNone, ""]];
    fillMenu("layer", pairs, layer && !isHidden ? layer.name : "");
    for (const id of ["layer", "opacity", "next", "previous"]) setUsable(id, scores);
    $("legend").hidden = !layer || isHidden;
    if (layer) {
      $("legend-name").textContent = layer.title;
      [$("legend-low").textContent, $("legend-high").textContent] = layer.ends;
      $("legend-ramp").style.background = `linear-gradient(to right, ${layer.stops})`;
      $("legend-screened").hidden = !scores.screened?.some(Boolean);
    }
    const opacity = isHidden ? 0 : $("opacity").value;
    this.stage.show({ heat: layer && new Heat(scores, layer), opacity, outlines: $("outlines").checked });
    this.read(this.rank);
  }

  async #showMask() {
    const { about } = this;
    const isOn = () => $("mask").checked && about?.maskRoute;
    if (isOn()) about.mask ??= await createImageBitmap(await (await get(about.maskRoute)).blob());
    if (about === this.about) this.stage.show({ mask: isOn() ? about.mask : null });
  }
}
