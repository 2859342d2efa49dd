"""Writes small PDFs."""

import io

from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

TABLE = [("Item", "Qty", "Amount"), ("Desk lamp", "2", "1 200.00"), ("Cable, 3 m", "10", "(45.50)")]


def pdf(*pages, **options):
    """A page is a list of (x, distance from the top, text), or a function that draws."""
    buffer = io.BytesIO()
    canvas = Canvas(buffer, pagesize=(600, 800), **options)
    for page in pages:
        if callable(page):
            page(canvas)
        for x, y, text in [] if callable(page) else page:
            canvas.drawString(x, 800 - y, text)
        canvas.showPage()
    canvas.save()
    return buffer.getvalue()


def cells(table=TABLE, top=100):
    return [(50 + 180 * i, top + 15 * j, cell) for j, row in enumerate(table) for i, cell in enumerate(row)]


def picture(lines=("Corner Shop", "Milk 1.20", "TOTAL 14.75")):
    image = Image.new("RGB", (640, 360), "white")
    for index, line in enumerate(lines):
        for column, word in enumerate(line.rsplit(" ", 1) if line[-1].isdigit() else [line]):
            place = (40 + 400 * column, 50 + 70 * index)
            ImageDraw.Draw(image).text(place, word, "black", ImageFont.load_default(36))
    return image


def scan(canvas):
    canvas.drawImage(ImageReader(picture()), 0, 300, 600, 450)


def stream(content, entries=""):
    """Bytes stand in a str as Latin-1."""
    return f"<<{entries}/Length {len(content)}>>\nstream\n{content}\nendstream"


def by_hand(operators, *, filters="", catalog="", page="", resources="", fonts="", objects=()):
    """One page, with Helvetica as /F. Each keyword adds entries to that dictionary. `objects` are numbered from 6."""
    bodies = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R{page}"
        f"/Resources<</Font<</F 5 0 R{fonts}>>{resources}>>>>",
        stream(operators, filters),
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
        *objects,
    ]
    text, table = "%PDF-1.7\n", f"xref\n0 {len(bodies) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(bodies, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer<</Size {len(bodies) + 1}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF"
    return (text + table + trailer).encode("latin-1")
