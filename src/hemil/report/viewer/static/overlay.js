// The layers over the slide. A view {x, y, scale} puts level-0 pixel (x, y) at the top left.

// With more tiles than this in sight, a picture drawn once is scaled in place of each square.
const MOST_SQUARES = 20000;
const PICTURE_PX = 4096;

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

/** One value for each tile of a slide. */
export class Heat {
  constructor({ x, y, step }, values, stops) {
    Object.assign(this, { x, y, step, values, colours: palette(stops) });
    this.ranked = Array.from(values.keys()).sort((a, b) => values[b] - values[a]);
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
