// The zoomable slide and its layers. All positions here are level-0 pixels of the whole frame.

import { $, element } from "./dom.js";
import { ringsPath, stretch, strokeBright } from "./overlay.js";

const SCALE_BAR_PX = 130;
const TILES_AROUND = 1.5;

export class Stage {
  slide = null;
  layers = { heat: null, focus: -1, opacity: 1, mask: null, outlines: false };

  constructor({ onPoint, onError }) {
    this.viewer = OpenSeadragon({
      element: $("stage"),
      drawer: "canvas", // Remote desktops often lack WebGL.
      showNavigationControl: false,
      keyboardNavEnabled: false, // Its keys would also rotate and flip the slide under the layers.
      showNavigator: true,
      navigatorPosition: "BOTTOM_RIGHT",
      navigatorSizeRatio: 0.16,
      navigatorAutoFade: false,
      navigatorBackground: "#fff",
      navigatorDisplayRegionColor: "#1f5fa8",
      maxZoomPixelRatio: 4,
      animationTime: 0.4,
      imageLoaderLimit: 6,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
      gestureSettingsTouch: { pinchRotate: false },
    });
    this.canvases = ["grey", "heat", "lines"].map((name) => element("canvas", "", `layer ${name}`));
    this.viewer.canvas.append(...this.canvases);
    this.viewer.addHandler("update-viewport", () => this.#draw());
    this.viewer.addHandler("tile-load-failed", ({ tile, tiledImage }) => {
      // Pictures of a slide that has been left are dropped, which is no fault.
      if (tiledImage === this.viewer.world.getItemAt(0)) onError(tile.getUrl());
    });
    this.viewer.canvas.addEventListener("pointermove", (event) => {
      const view = this.#view(1);
      const box = this.viewer.canvas.getBoundingClientRect();
      const [x, y] = [event.clientX - box.left, event.clientY - box.top];
      if (view) onPoint({ x: view.x + x / view.scale, y: view.y + y / view.scale });
    });
  }

  close() {
    this.slide = null;
    this.viewer.close();
    this.show({ heat: null, focus: -1, mask: null });
  }

  /** `routeOf(halvings, column, row)` names a picture. The place and zoom may be kept. */
  open(slide, routeOf, keepsView) {
    const { viewport, world } = this.viewer;
    const view = keepsView && world.getItemCount() && viewport.getBounds();
    if (view) this.viewer.addOnceHandler("open", () => viewport.fitBounds(view, true));
    this.slide = slide;
    const [, , width, height] = slide.bounds;
    const maxLevel = Math.ceil(Math.log2(Math.max(width, height)));
    const tileSource = {
      width,
      height,
      tileSize: slide.side,
      maxLevel,
      minLevel: maxLevel - slide.halvings,
      getTileUrl: (level, column, row) => routeOf(maxLevel - level, column, row),
    };
    this.viewer.open({ tileSource });
  }

  show(changes) {
    Object.assign(this.layers, changes);
    this.#draw();
  }

  /** Zoom to a tile and its neighbours. */
  visit(tile) {
    const { x, y, step } = this.layers.heat;
    const [left, top] = this.slide.bounds;
    const [margin, side] = [TILES_AROUND * step, (2 * TILES_AROUND + 1) * step];
    const box = [x[tile] - left - margin, y[tile] - top - margin, side, side];
    this.viewer.viewport.fitBounds(this.viewer.viewport.imageToViewportRectangle(...box));
    this.show({ focus: tile });
  }

  pan(x, y) {
    const { viewport } = this.viewer;
    viewport.panBy(viewport.deltaPointsFromPixels(new OpenSeadragon.Point(x, y))).applyConstraints();
  }

  zoom(factor) {
    this.viewer.viewport.zoomBy(factor).applyConstraints();
  }

  home() {
    this.viewer.viewport.goHome();
    this.show({ focus: -1 });
  }

  #view(pixelRatio) {
    const image = this.viewer.world.getItemAt(0);
    if (!image || !this.slide) return null;
    const box = image.viewportToImageRectangle(this.viewer.viewport.getBounds(true), true);
    const scale = (this.viewer.viewport.getContainerSize().x * pixelRatio) / box.width;
    return { x: box.x + this.slide.bounds[0], y: box.y + this.slide.bounds[1], scale };
  }

  #draw() {
    const size = this.viewer.viewport.getContainerSize().times(devicePixelRatio);
    const [greyContext, heatContext, lineContext] = this.canvases.map((canvas) => {
      [canvas.width, canvas.height] = [Math.round(size.x), Math.round(size.y)]; // Clears it too.
      return canvas.getContext("2d");
    });
    const view = size.x * size.y >= 1 && this.#view(devicePixelRatio);
    $("scale").style.visibility = view ? "" : "hidden";
    if (!view) return;
    const { heat, focus, opacity, mask, outlines } = this.layers;
    heatContext.canvas.style.opacity = opacity;
    if (opacity > 0) heat?.draw(heatContext, view, this.slide);
    if (mask) stretch(lineContext, view, mask, this.slide.width, this.slide.height);
    if (outlines) strokeBright(lineContext, ringsPath(this.slide.outlines, view), "#3dffc8");
    if (heat && focus >= 0) {
      // The visited tile is left clear, so that its cells can be judged.
      const [square, path] = [heat.square(focus, view), new Path2D()];
      heatContext.clearRect(...square);
      path.rect(...square);
      strokeBright(lineContext, path, "#fff");
    }
    // The stain is greyed under the heat, or pink would shift every colour from the legend's.
    greyContext.canvas.style.opacity = Math.min(1, 2 * opacity);
    greyContext.drawImage(heatContext.canvas, 0, 0);
    greyContext.globalCompositeOperation = "source-in";
    greyContext.fillRect(0, 0, size.x, size.y);
    this.#drawScale((this.slide.mpp * devicePixelRatio) / view.scale);
  }

  #drawScale(mpp) {
    const most = SCALE_BAR_PX * mpp;
    const decade = 10 ** Math.floor(Math.log10(most));
    const microns = [5, 2, 1].find((digit) => digit * decade <= most) * decade;
    const [bar, text] = $("scale").children;
    bar.style.width = `${microns / mpp}px`;
    text.textContent = microns >= 1000 ? `${microns / 1000} mm` : `${microns} µm`;
  }
}
