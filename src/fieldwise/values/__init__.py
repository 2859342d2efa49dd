"""Numbers, dates and times as texts print them, and the place in a text that a value came from."""
