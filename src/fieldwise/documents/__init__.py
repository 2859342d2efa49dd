"""Documents to text: PDF, Word, email, HTML, scans and plain text."""
