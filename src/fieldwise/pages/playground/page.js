// Marks the output as stale while the input differs from the last run's, and brings a run into view.
window.fieldwise = {
  input: null,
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
