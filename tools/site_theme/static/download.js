// From a page on disk, a browser shows a linked notebook as text. One in the link itself is saved.
document.addEventListener("DOMContentLoaded", () => {
  const notebook = document.querySelector("[data-notebook]")?.dataset.notebook;
  if (!notebook || location.protocol !== "file:") return;
  const link = document.querySelector(".lesson-buttons a.download");
  link.download = link.href.split("/").pop();
  link.href = `data:application/x-ipynb+json;base64,${notebook}`;
});
