// Marks the output as stale while the input differs from the last run's, and brings a run into view.
// The text and the schema are kept in the tab's own storage, for a reload.
window.fieldwise = {
  input: null,
  page: crypto.randomUUID(),
  before: sessionStorage.getItem("fieldwise") ?? "{}",
  loaded() {
    const before = JSON.parse(this.before);
    this.keep(before.editors);
    return JSON.stringify({ page: this.page, earlier: before.page, editors: before.editors });
  },
  keep(editors) {
    try {
      sessionStorage.setItem("fieldwise", JSON.stringify({ page: this.page, editors }));
    } catch { /* a text of megabytes does not fit, and the server's copy is used */
      sessionStorage.setItem("fieldwise", JSON.stringify({ page: this.page }));
    }
  },
  ran(given) {
    this.input = JSON.stringify(given);
    this.edited(given);
    const output = document.getElementById("output"), { top } = output.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) output.scrollIntoView({ behavior: "smooth" });
  },
  edited(given) {
    document.body.toggleAttribute("data-stale", this.input !== null && this.input !== JSON.stringify(given));
  },
  cleared() {
    this.input = null;
    this.edited();
  },
};
