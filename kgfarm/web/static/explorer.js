// Every page works without this file. It adds keyboard shortcuts, and highlights the edges of a diagram's node.

const MAX_GET_QUERY_LENGTH = 6000;

document.addEventListener("keydown", (event) => {
  const hasModifier = event.ctrlKey || event.metaKey;
  if (event.key === "/" && !hasModifier && !event.target.matches("input, textarea")) {
    event.preventDefault();
    document.getElementById("search").select();
    document.getElementById("search").focus();
  } else if (event.key === "Enter" && hasModifier && event.target.matches("textarea")) {
    event.target.form.requestSubmit();
  }
});

// Send a query by GET, so that its URL can be bookmarked, unless it is too long for a URL.
document.getElementById("editor")?.addEventListener("submit", ({ target: form }) => {
  form.method = encodeURIComponent(form.elements.query.value).length > MAX_GET_QUERY_LENGTH ? "post" : "get";
});

for (const diagram of document.querySelectorAll(".diagram")) {
  const highlightEdges = ({ target }) => {
    const nodeUrl = target.closest("a")?.getAttribute("href");
    for (const edge of diagram.querySelectorAll(".edge")) {
      edge.classList.toggle("highlighted", edge.dataset.source === nodeUrl || edge.dataset.target === nodeUrl);
    }
  };
  diagram.addEventListener("pointerover", highlightEdges);
  diagram.addEventListener("focusin", highlightEdges);
}
