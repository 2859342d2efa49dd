"""Writes the invoices as PDF, docx and email files: python benchmarks/invoices/make.py FOLDER"""

import io
import json
import re
import sys
from email.message import EmailMessage
from html import escape
from pathlib import Path

import docx
from cases import CASES, COUNTRIES
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfgen.canvas import Canvas

CUSTOMERS = ("Marlow Group", "Hotel Astra", "Studio Nove", "Kestrel Labs", "Orbis 21")
FULL_WIDTH = str.maketrans("0123456789,", "０１２３４５６７８９，")
NEW_PAGE = ["\f"]


def printed(case, amount, *, with_currency=False):
    country = COUNTRIES[case.country]
    whole, _, cents = f"{abs(amount):.2f}".partition(".")
    groups = r"(?<=\d)(?=(\d\d)*\d{3}$)" if case.country == "IN" else r"(?<=\d)(?=(\d{3})+$)"
    text = re.sub(groups, country.marks[0], whole) + (country.marks[1] and country.marks[1] + cents)
    if amount < 0 and case.negative == "{}-":
        text, amount = text + "-", -amount
    text = country.money.format(text) if with_currency else text
    return case.negative.format(text) if amount < 0 else text


def rows_of(case, number):
    """The document as rows of cells. An empty row is a gap."""
    layout, country, (net, tax, total) = case.file.split(".")[0], COUNTRIES[case.country], case.sums()
    invoice, receipt, credit, date, due, customer, *columns, subtotal, tax_name, total_name, cash, change = (
        country.words.split("|")
    )
    title = f"{credit if total < 0 else receipt if layout == 'receipt' else invoice} {1040 + 37 * number}"
    rate = f"{tax_name} {(case.tax_percent or '').replace('.', country.marks[1])}%"
    sums = [[subtotal, printed(case, net)], [rate, printed(case, tax)]] if tax is not None else []
    sums.append([total_name, printed(case, total, with_currency=True)])
    dates = [[f"{date}:", case.printed_date]] + [[f"{due}:", case.printed_due]] * bool(case.printed_due)
    buyer, head, lines = CUSTOMERS[number % len(CUSTOMERS)], [[case.supplier], [case.address]], case.lines()
    if layout == "receipt":
        note = 50 if country.marks[1] else 1000
        paid = (total // note + 1) * note
        items = [[f"{count} x {name}", printed(case, amount)] for name, count, _, amount in lines]
        money = [[cash, printed(case, paid)], [change, printed(case, paid - total)]]
        return [*head, [], *items, [], *sums, *money, [], [title, f"{case.printed_date} 14:{10 + number}"]]
    if layout == "letter":
        items = [
            [f"- {name} ({count}): {printed(case, amount, with_currency=True)}"] for name, count, _, amount in lines
        ]
        closing = [[f"{name}: {amount}"] for name, amount in sums] + [[" ".join(row)] for row in dates[1:]]
        return [[buyer], [], [f"{title}, {case.printed_date}"], [], *items, [], *closing, [], *head]
    table = [columns, *([name, str(count), printed(case, p), printed(case, a)] for name, count, p, a in lines)]
    if layout == "sides":  # the customer first, and the quantity before the item
        head = [
            [customer, case.supplier],
            [buyer, case.address.split(", ")[0]],
            [f"Ref. {700 + number}", case.address.split(", ")[1]],
        ]
        return [*head, [], [title], *dates[::-1], [], *([row[1], row[0], *row[2:]] for row in table), [], *sums]
    ending = [NEW_PAGE, [f"{title} (2/2)"]] if layout == "pages" else [[]]
    return [*head, [], [title], *dates, [f"{customer}:", buyer], [], *table, *ending, *sums]


def as_pdf(case, rows):
    layout = case.file.split(".")[0]
    width, font = (
        (230, "Courier") if layout == "receipt" else (595, "Times-Roman" if layout == "pages" else "Helvetica")
    )
    if case.country == "JP":
        registerFont(UnicodeCIDFont(font := "HeiseiKakuGo-W5"))
    size, left = (8, 12) if layout == "receipt" else (10, 56)
    canvas = Canvas(io.BytesIO(), (width, 842), invariant=True)
    canvas.setFont(font, size)
    top, later = 790, []
    for index, row in enumerate(rows):
        top -= 1.5 * size
        if row == NEW_PAGE:
            canvas.showPage()
            canvas.setFont(font, size)
            top = 790
        elif len(row) == 4:
            starts = (left, left + 45) if layout == "sides" else (left, 300)
            for x, cell in zip(starts, row, strict=False):
                canvas.drawString(x, top, cell)
            canvas.drawRightString(440, top, row[2])
            canvas.drawRightString(width - left, top, row[3])
        elif len(row) == 2 and layout == "sides" and index < 3:
            canvas.drawString(left, top, row[0])
            later.append((340, top, row[1]))  # a block of its own, drawn afterwards
        elif len(row) == 2 and row[0].endswith(":"):
            canvas.drawString(left, top, row[0])
            canvas.drawString(left + 90, top, row[1])
        elif len(row) == 2:
            canvas.drawString(left if layout == "receipt" else 360, top, row[0])
            canvas.drawRightString(width - left, top, row[1])
        elif row and layout == "receipt":
            canvas.drawCentredString(width / 2, top, row[0])
        elif row:
            canvas.drawString(left, top, row[0])
    for piece in later:
        canvas.drawString(*piece)
    return canvas.getpdfdata()


def as_docx(case, rows):
    document, table, buffer = docx.Document(), None, io.BytesIO()
    if case.file == "table.docx":  # a letterhead
        document.sections[0].header.paragraphs[0].text, rows = f"{rows[0][0]}\n{rows[1][0]}", rows[3:]
    for row in rows:
        if len(row) == 4:
            table = table or document.add_table(0, 4)
            for cell, text in zip(table.add_row().cells, row, strict=True):
                cell.text = text
        else:
            document.add_paragraph("\t".join(row))
    document.save(buffer)
    return buffer.getvalue()


def as_email(case, rows, number):
    message, layout = EmailMessage(), case.file.split(".")[0]
    message["From"], message["To"] = "billing@example.com", "accounts@example.org"
    message["Subject"] = f"Ref. {1040 + 37 * number}"
    transfer = ("quoted-printable", "base64")[number % 2]
    if layout == "attached":
        message.set_content("PDF", cte=transfer)
        message.add_attachment(as_pdf(case, rows), "application", "pdf", filename="document.pdf")
    elif layout == "html":
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
        table = "".join(f"<tr>{row}</tr>" for row in cells)
        page = f"<style>td {{padding: 4px}}</style><table><tr><td><table>{table}</table></td></tr></table>"
        message.set_content(page, subtype="html", cte=transfer)
    else:
        message.set_content("\n".join("    ".join(row) for row in rows), cte=transfer)
    return message.as_bytes()


def make(folder, count=None):
    """Fills `folder`/documents, and gives the truths by file name. Files are kept, so a run can resume."""
    (folder / "documents").mkdir(parents=True, exist_ok=True)
    truths = {}
    for number, case in enumerate(CASES[:count], 1):
        rows = rows_of(case, number)
        if case.full_width:
            rows = [[cell.translate(FULL_WIDTH) for cell in row] for row in rows]
        path = folder / "documents" / f"{number:02}-{case.country.lower()}-{case.file}"
        if not path.exists():
            writer = {".pdf": as_pdf, ".docx": as_docx}.get(path.suffix)
            path.write_bytes(writer(case, rows) if writer else as_email(case, rows, number))
        truths[path.name] = case.truth()
    (folder / "truths.json").write_text(json.dumps(truths, ensure_ascii=False, indent=1), encoding="utf-8")
    return truths


if __name__ == "__main__":
    print(f"{len(make(Path(sys.argv[1])))} documents are in {sys.argv[1]}")
