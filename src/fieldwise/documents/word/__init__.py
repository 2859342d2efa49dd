"""Word's docx, with tracked changes accepted."""
