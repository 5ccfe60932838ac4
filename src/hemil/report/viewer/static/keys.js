// The keyboard. `index.html` lists these keys for the user.

import { $ } from "./dom.js";

const PAN_PX = 120;

export function bindKeys({ list, layers, stage }) {
  const anywhere = {
    j: () => list.step(1),
    k: () => list.step(-1),
    n: () => layers.visit(1),
    p: () => layers.visit(-1),
    e: () => layers.choose(null),
    a: () => layers.choose("Attention"),
    h: () => layers.toggle(),
    m: () => $("mask").click(),
    o: () => $("outlines").click(),
    "[": () => layers.changeOpacity(-2),
    "]": () => layers.changeOpacity(2),
    "+": () => stage.zoom(2),
    "=": () => stage.zoom(2),
    "-": () => stage.zoom(0.5),
    0: () => stage.home(),
    "/": () => ($("search").focus(), $("search").select()),
    "?": () => $("help").click(),
    ArrowLeft: () => stage.pan(-PAN_PX, 0),
    ArrowRight: () => stage.pan(PAN_PX, 0),
    ArrowUp: () => stage.pan(0, -PAN_PX),
    ArrowDown: () => stage.pan(0, PAN_PX),
  };
  const typing = {
    Enter: ({ target }) => {
      if (target === $("search") && target.value && list.shown.length) list.onChoose(list.shown[0]);
      list.focus();
    },
  };

  addEventListener("keydown", (event) => {
    const { key, target } = event;
    // Many keyboards type brackets with AltGr, which some systems report as Ctrl and Alt.
    const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    const isSteering = key.startsWith("Arrow") && target.matches("select, [type=range]");
    const action = (target.matches("[type=search], [type=number]") ? typing : anywhere)[key];
    if (isChord || isSteering || !action) return;
    event.preventDefault();
    action(event);
  }, { capture: true });
}
