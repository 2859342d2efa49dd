"""HTML, as a browser shows it with no scripts and nothing fetched."""
