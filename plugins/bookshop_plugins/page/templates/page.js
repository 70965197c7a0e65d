// Follow Airflow's theme: that of the UI around this frame, or else the one that it last saved.
const outer = window.parent.document;
function followTheme() {
  const saved = window.parent === window ? localStorage.getItem("theme") : outer.documentElement.className;
  document.documentElement.style.colorScheme = /dark|light/.exec(saved)?.[0] ?? "light dark";
}
followTheme();
if (window.parent !== window) {
  new MutationObserver(followTheme).observe(outer.documentElement, { attributeFilter: ["class"] });
  // The frame's sandbox forbids leaving it and, on a task's tab, downloading. The UI around it may do both.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-outer]");
    if (link) {
      event.preventDefault();
      const outerLink = outer.body.appendChild(outer.importNode(link));
      outerLink.click();
      outerLink.remove();
    }
  });
  // The UI does not send its frame back to the start when the sidebar's button is pressed, so the frame does.
  const whileShown = new AbortController();
  window.addEventListener("pagehide", () => whileShown.abort());
  outer.addEventListener(
    "click",
    (event) => {
      const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey;
      if (event.target.closest("a[href$='/plugin/bookshop']") && !opensElsewhere) {
        location.replace(document.getElementById("overview").href);
      }
    },
    { capture: true, signal: whileShown.signal },
  );
}
