"""PDF: what each page shows."""

from fieldwise.documents.pdf.read import pdf_text

__all__ = ["pdf_text"]
