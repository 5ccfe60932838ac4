// The layers over the slide. A view {x, y, scale} puts level-0 pixel (x, y) at the top left.

// With more tiles than this in sight, a picture drawn once is scaled in place of each square.
const MOST_SQUARES = 20000;
const PICTURE_PX = 4096;
const STRIPES_PX = 9;

/** Return 256 CSS colours through evenly spaced stops. */
function palette(stops) {
  const channel = (stop, i) => parseInt(stops[stop].slice(1 + 2 * i, 3 + 2 * i), 16);
  return Array.from({ length: 256 }, (_, shade) => {
    const place = (shade / 255) * (stops.length - 1);
    const low = Math.min(Math.floor(place), stops.length - 2);
    const mix = (i) => channel(low, i) + (place - low) * (channel(low + 1, i) - channel(low, i));
    return `rgb(${[0, 1, 2].map((i) => Math.round(mix(i)))})`;
  });
}

/** Return a pattern of diagonal stripes. */
function stripes(context) {
  const side = Math.round(STRIPES_PX * devicePixelRatio);
  const cell = new OffscreenCanvas(side, side).getContext("2d");
  for (let y = 0; y < side; y++) {
    for (const x of [-y, side - y]) cell.fillRect(x, y, Math.round(side / 3), 1);
  }
  return context.createPattern(cell.canvas, "repeat");
}

/** One value from 0 to 1 for each tile of a slide. The furthest from `neutral` is the hottest. */
export class Heat {
  constructor({ x, y, step, screened }, { values, stops, neutral, ends }) {
    Object.assign(this, { x, y, step, screened, values, neutral, ends, colours: palette(stops) });
    this.ranked = Array.from(values.keys()).sort((a, b) => this.#strength(b) - this.#strength(a));
  }

  #strength(tile) {
    return Math.abs(this.values[tile] - this.neutral) / (1 - this.neutral);
  }

  describe(tile) {
    const side = this.neutral ? ` for ${this.ends[Number(this.values[tile] > this.neutral)]}` : "";
    return `${this.#strength(tile).toFixed(2)}${side}${this.screened?.[tile] ? ", screened only" : ""}`;
  }

  /** Return the rank of the hottest tile at a level-0 point, or -1. */
  rankAt(point) {
    const within = (offset) => offset >= 0 && offset < this.step;
    return this.ranked.findIndex((i) => within(point.x - this.x[i]) && within(point.y - this.y[i]));
  }

  /** Return a tile's x, y, width and height on a canvas: whole pixels, so that no seams show. */
  square(tile, view) {
    const edges = (start) => [start, start + this.step].map((at) => Math.round(at * view.scale));
    const [left, right] = edges(this.x[tile] - view.x);
    const [top, bottom] = edges(this.y[tile] - view.y);
    return [left, top, Math.max(1, right - left), Math.max(1, bottom - top)];
  }

  draw(context, view, slide) {
    const { width, height } = context.canvas;
    const near = (offset, side) => offset > -this.step && offset * view.scale < side;
    const seen = this.ranked.filter(
      (i) => near(this.x[i] - view.x, width) && near(this.y[i] - view.y, height),
    );
    if (seen.length <= MOST_SQUARES) return this.#fill(context, view, seen);
    const scale = PICTURE_PX / Math.max(slide.width, slide.height);
    if (!this.picture) {
      const sides = [slide.width, slide.height].map((side) => Math.ceil(side * scale));
      this.picture = new OffscreenCanvas(...sides);
      this.#fill(this.picture.getContext("2d"), { x: 0, y: 0, scale }, this.ranked);
    }
    stretch(context, view, this.picture, this.picture.width / scale, this.picture.height / scale);
  }

  #fill(context, view, tiles) {
    for (const tile of tiles.toReversed()) {
      context.fillStyle = this.colours[Math.round(this.values[tile] * 255)];
      context.fillRect(...this.square(tile, view));
    }
    if (!this.screened) return;
    context.save();
    context.globalCompositeOperation = "destination-out";
    context.fillStyle = stripes(context);
    for (const tile of tiles) if (this.screened[tile]) context.fillRect(...this.square(tile, view));
    context.restore();
  }
}

/** Draw a picture that spans `width` x `height` level-0 pixels from the origin. */
export function stretch(context, view, picture, width, height) {
  const place = [-view.x, -view.y, width, height].map((length) => length * view.scale);
  context.drawImage(picture, ...place);
}

export function ringsPath(rings, view) {
  const path = new Path2D();
  for (const ring of rings) {
    ring.forEach(([x, y], i) =>
      path[i ? "lineTo" : "moveTo"]((x - view.x) * view.scale, (y - view.y) * view.scale),
    );
    path.closePath();
  }
  return path;
}

/** Stroke a bright line with a dark edge, which shows on tissue, glass and every heat. */
export function strokeBright(context, path, colour) {
  for (const [style, width] of [["#10151c", 4], [colour, 2]]) {
    context.strokeStyle = style;
    context.lineWidth = width * devicePixelRatio;
    context.stroke(path);
  }
}
