// A wide window shows a sidebar, the chat and the details together. A narrow one shows one view at a time.

const SIDEBAR_VIEWS = ["agent", "tasks"];
const narrowWindow = matchMedia("(max-width: 1000px)");

function updateViewButtons() {
  const { view, sidebar } = document.body.dataset;
  for (const button of document.querySelectorAll(".view-switcher button")) {
    button.ariaPressed = button.dataset.view === (narrowWindow.matches ? view : sidebar);
  }
}

export function showView(view) {
  document.body.dataset.view = view;
  if (SIDEBAR_VIEWS.includes(view)) document.body.dataset.sidebar = view;
  updateViewButtons();
}

narrowWindow.addEventListener("change", updateViewButtons);
