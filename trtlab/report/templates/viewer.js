// Zooms, moves and wipes the pictures of every viewer. It only sets the CSS properties that style.css lays them out by.
(() => {
  if (window.trtlabViewer) return;
  window.trtlabViewer = true;
  const MOST_ZOOM = 64, GRIP = 12;
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  const read = (viewer, name) => parseFloat(getComputedStyle(viewer).getPropertyValue("--" + name));
  const write = (viewer, name, value) => viewer.style.setProperty("--" + name, value);
  const control = (viewer, name) => viewer.querySelector("[name=" + name + "]");

  // x and y are the point in the middle of the frame, in shares of the picture.
  function look(viewer, zoom, x, y) {
    zoom = clamp(zoom, 1, MOST_ZOOM);
    const half = 0.5 / zoom;
    write(viewer, "zoom", zoom);
    write(viewer, "x", clamp(x, half, 1 - half));
    write(viewer, "y", clamp(y, half, 1 - half));
    control(viewer, "zoom").value = Math.log2(zoom);
    viewer.classList.toggle("zoomed", zoom > 1);
  }

  function wipe(viewer, percent) {
    control(viewer, "wipe").value = percent;
    write(viewer, "wipe", clamp(percent, 0, 100) + "%");
  }

  function choose(viewer, list) {
    for (const image of viewer.querySelectorAll("[data-of]")) {
      image.hidden = !image.dataset.of.split(" ").includes(String(list.selectedIndex));
    }
    viewer.querySelector("[data-chosen]").textContent = list.value;
  }

  function on(kind, selector, act) {
    document.addEventListener(kind, event => {
      const target = event.target.closest?.(".trtlab .viewer " + selector);
      if (target) act(target.closest(".viewer"), target, event);
    });
  }

  on("input", "[name=backend]", choose);
  on("input", "[name=wipe]", (viewer, slider) => wipe(viewer, slider.value));
  on("input", "[name=opacity]", (viewer, slider) => write(viewer.closest(".trtlab"), "opacity", slider.value));
  on("input", "[name=zoom]", (viewer, slider) => look(viewer, 2 ** slider.value, read(viewer, "x"), read(viewer, "y")));
  on("click", "[data-look]", (viewer, button) => look(viewer, ...button.dataset.look.split(" ").map(Number)));

  on("dblclick", ".frame", (viewer, frame, event) => {
    const box = frame.querySelector(".stack").getBoundingClientRect();
    look(viewer, 2 * read(viewer, "zoom"), (event.x - box.left) / box.width, (event.y - box.top) / box.height);
  });

  on("pointerdown", ".frame", (viewer, frame, start) => {
    const box = frame.getBoundingClientRect();
    const seam = frame.querySelector(".seam")?.getBoundingClientRect();
    const [zoom, x, y] = ["zoom", "x", "y"].map(name => read(viewer, name));
    const isWiping = seam && Math.abs(start.x - seam.left) < GRIP;
    frame.setPointerCapture(start.pointerId);
    frame.onlostpointercapture = () => (frame.onpointermove = null);
    frame.onpointermove = event => {
      if (isWiping) return wipe(viewer, 100 * (event.x - box.left) / box.width);
      look(viewer, zoom, x - (event.x - start.x) / box.width / zoom, y - (event.y - start.y) / box.height / zoom);
    };
  });
})();
