"""Scores fieldwise on statements, forms and amended agreements: python benchmarks/documents.py FOLDER [flags of run]

The 36 documents are model-labelled: twelve of each kind, written here as HTML and saved by LibreOffice as PDF, docx
and HTML in turn. FOLDER keeps them and the raw answers. A stopped run goes on, and a finished one is only scored again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

FORMATS = {"pdf": "pdf:writer_pdf_Export", "docx": "docx:MS Word 2007 XML", "html": "html:HTML (StarWriter)"}

# The holder, the headings of money out and in, and the entries. A negative amount goes out.
STATEMENTS = [
    ("Mara Voss", "Debit/Credit", "Salary 2150.00; Rent -875.00; Grocer -63.20"),
    ("Tomas Reyl", "Paid out/Paid in", "Garage -310.45; Tax refund 128.00; Pharmacy -18.99"),
    ("Ines Kadri", "Withdrawals/Deposits", "K. Moreau 400.00; L. Brandt -250.00; Bookshop -31.50"),
    ("Odile Fenn", "Money out/Money in", "Insurer 720.00; Airline -389.10; Hotel -212.00; Taxi -27.40"),
    ("Pavel Orsk", "Debit/Credit", "Transfer 1043 -500.00; Transfer 1044 650.00; Fee -4.50"),
    ("Yuki Arden", "Charges/Payments", "Water -48.30; Sewerage -39.75; Standing order 80.00"),
    ("Noor Halden", "Out/In", "Brightway Ltd 1320.00; Northgate Ltd -1480.00; Interest 2.15"),
    ("Elio Marsh", "Debit/Credit", "Shoe shop -89.00; Shoe shop 59.00; Cafe -7.80; Gym -35.00"),
    ("Greta Lunde", "Paid out/Paid in", "Pension 1104.60; Energy -142.00; Vet -265.30; Cheque 50.00"),
    ("Samir Oakes", "Withdrawals/Deposits", "Counter 300.00; Cash machine -120.00; Counter -700.00"),
    ("Lena Quill", "Money out/Money in", "Marketplace 76.25; Marketplace -14.10; Courier -9.95"),
    ("Ravi Stroud", "Debit/Credit", "Invoice 88 2400.00; Payroll -1730.00; Invoice 91 960.00; Lease -410.00"),
]
# The applicant, the kind of leave, the days, whether it is paid, and whether cover is arranged.
FORMS = [
    ("Ada Winslow", "annual", 10, True, True),
    ("Bruno Teal", "sick", 3, True, False),
    ("Chloe Ibarra", "parental", 40, False, True),
    ("Dev Larkin", "study", 5, False, False),
    ("Esme Novak", "sick", 14, False, True),
    ("Farid Colby", "annual", 2, True, False),
    ("Gwen Asante", "study", 8, True, True),
    ("Hugo Petrie", "parental", 20, True, False),
    ("Iris Tanaka", "annual", 15, False, False),
    ("Jonas Webb", "study", 1, True, False),
    ("Kira Dunmore", "parental", 60, True, True),
    ("Luca Brandt", "sick", 6, False, False),
]
LEAVE = ["annual", "sick", "parental", "study"]
# The tenant, the rent, the deposit, the months, and the clause on pets. In "a>b", a is struck out and b stands.
AGREEMENTS = [
    ("Mina Roche", "950>875", "1200", "12", "not>"),
    ("Nils Aberg", "1400", "2100>1800", "6>9", "not"),
    ("Olga Prest>Olga Hart", "720>760", "900", "24", ""),
    ("Piet Sandor", "1,150>1,095", "1,500>1,300", "12>18", "not>"),
    ("Quinn Adair", "640", "640", "3>6", "not"),
    ("Rosa Imani>Theo Imani", "2,050", "3,000>2,500", "12", "not>"),
    ("Sven Okoro", "810>790>805", "1000", "10", ""),
    ("Tara Lindt", "1325>1300", "1325", "36>24", "not"),
    ("Umar Field", "560>590", "750>700", "12", "not>"),
    ("Vera Moss", "1780", "2400", "18>12", ""),
    ("Wim Castell>Wim Kastell", "995>945", "1400", "6", "not"),
    ("Xena Birch", "1,210>1,120", "1,600", "9>15", "not>"),
]


def fields(**described):
    properties = {
        name: ({"enum": kind} if isinstance(kind, list) else {"type": kind}) | {"description": description}
        for name, (kind, description) in described.items()
    }
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMAS = {
    "statement": fields(
        holder=("string", "The account holder's name."),
        first_is_in=("boolean", "The first entry is money coming into the account."),
        largest_in=("number", "The largest single amount that came in."),
        largest_out=("number", "The largest single amount that went out."),
        total_out=("number", "The total that went out."),
    ),
    "form": fields(
        applicant=("string", "Who asks for leave."),
        leave=(LEAVE, "The kind of leave that is ticked."),
        days=("integer", "The number of working days."),
        paid=("boolean", "The leave is paid."),
        cover=("boolean", "Cover is arranged."),
    ),
    "agreement": fields(
        tenant=("string", "The tenant's name."),
        rent=("number", "The monthly rent."),
        deposit=("number", "The deposit."),
        months=("integer", "The term in months."),
        pets=("boolean", "The tenant may keep pets."),
    ),
}


def table(rows, *, is_ruled=True):
    lines = ("".join(cell if cell.startswith("<td") else f"<td>{cell}</td>" for cell in row) for row in rows)
    return f"<table width=100% border={is_ruled:d} cellspacing=0 cellpadding=4><tr>{'</tr><tr>'.join(lines)}</table>"


def statement(index, holder, headings, entries):
    named = [(name, Decimal(amount)) for name, amount in (entry.rsplit(" ", 1) for entry in entries.split("; "))]
    spent, received = [-amount for _, amount in named if amount < 0], [amount for _, amount in named if amount > 0]
    rows, balance = [["Date", "Details", *headings.split("/"), "Balance"]], Decimal(3000 + 37 * index)
    for day, (name, amount) in enumerate(named):
        balance += amount
        columns = [f"{-amount:,}", ""] if amount < 0 else ["", f"{amount:,}"]
        rows.append([f"{2 + 6 * day} May 2025", name, *columns, f"{balance:,}"])
    rows.append(["<td colspan=2>Total</td>", f"{sum(spent):,}", f"{sum(received):,}", ""])
    truth = [holder, named[0][1] > 0, float(max(received)), float(max(spent)), float(sum(spent))]
    rows = [[*row[:-3], *(f"<td align=right>{cell}</td>" for cell in row[-3:])] for row in rows]
    markup = f"<h2>Statement of account</h2><p>Account holder: {holder}</p>{table(rows, is_ruled=index % 2 == 0)}"
    return markup, truth


def form(index, applicant, leave, days, is_paid, has_cover):
    def boxes(options, chosen):
        return "&nbsp;&nbsp; ".join(f"{'☒' if option == chosen else '☐'} {option.title()}" for option in options)

    questions = {"Is the leave paid?": is_paid, "Is cover arranged?": has_cover}
    if index % 2:
        ticks = ([q, "X", ""] if yes else [q, "", "X"] for q, yes in questions.items())
        answers = table([["Question", "Yes", "No"], *ticks], is_ruled=index < len(FORMS) / 2)
    else:
        answers = "".join(f"<p>{q} {boxes(['yes', 'no'], 'yes' if yes else 'no')}</p>" for q, yes in questions.items())
    details = table([["Name:", applicant], ["Staff number:", ""], ["Working days:", str(days)]])
    markup = f"<h2>Leave request</h2>{details}<p>Kind of leave: {boxes(LEAVE, leave)}</p>{answers}"
    return markup, [applicant, leave, days, is_paid, has_cover]


def agreement(index, *terms):
    def amended(term):
        *old, new = term.split(">")
        return (" " if index % 2 else "").join([*(f"<s>{each}</s>" for each in old), new])

    tenant, rent, deposit, months, pets = map(amended, terms)
    markup = (
        f"<h2>Tenancy agreement</h2><p>Alder Lettings lets flat {index + 2}, Mill Court, to {tenant}.</p><ol>"
        f"<li>The term is {months} months.</li><li>The monthly rent is ${rent}, payable in advance.</li>"
        f"<li>A deposit of ${deposit} is due on signing.</li><li>The tenant may {pets} keep pets.</li></ol>"
    )
    tenant, *numbers, pets = (term.split(">")[-1] for term in terms)
    return markup, [tenant, *(int(number.replace(",", "")) for number in numbers), not pets]


def make(folder, only):
    """Writes FOLDER/KIND/KIND-NN.SUFFIX, and returns the right values by kind and file."""
    truths = {}
    with tempfile.TemporaryDirectory() as scratch:
        waiting = {}
        for write, cases in ((statement, STATEMENTS), (form, FORMS), (agreement, AGREEMENTS)):
            kind = write.__name__
            for index, case in enumerate(cases):
                stem, suffix = f"{kind}-{index:02}", list(FORMATS)[index % len(FORMATS)]
                if only and stem not in only:
                    continue
                markup, values = write(index, *case)
                truths.setdefault(kind, {})[f"{stem}.{suffix}"] = dict(
                    zip(SCHEMAS[kind]["required"], values, strict=True)
                )
                if not (folder / kind / f"{stem}.{suffix}").exists():
                    source = Path(scratch, f"{stem}.html")
                    source.write_text(f"<html><meta charset=utf-8><body>{markup}</body></html>", encoding="utf-8")
                    waiting.setdefault((kind, suffix), []).append(source)
        office = ["soffice", f"-env:UserInstallation={Path(scratch, 'profile').as_uri()}", "--headless"]
        for (kind, suffix), sources in waiting.items():
            options = ["--infilter=HTML (StarWriter)", "--convert-to", FORMATS[suffix], "--outdir", folder / kind]
            subprocess.run([*office, *options, *sources], check=True, capture_output=True)
    return truths


def answers(folder, kind, flags):
    schema, output = folder / f"{kind}.json", folder / f"{kind}.jsonl"
    if not output.exists():
        schema.write_text(json.dumps(SCHEMAS[kind]))
        command = [sys.executable, "-m", "fieldwise", "run", schema, folder / kind, "-o", output, *flags]
        if (status := subprocess.run(command).returncode) not in (0, 3):
            sys.exit(status)
    return [json.loads(line) for line in output.read_text(encoding="utf-8").split("\n") if line]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", help="documents such as form-03, in a FOLDER of their own")
    parser.add_argument("--build", action="store_true", help="only save the documents, which needs soffice on PATH")
    options, flags = parser.parse_known_args()
    made = make(options.folder, options.only)
    if options.build:
        return
    right = unflagged = total = flagged_records = records = 0
    for kind, truths in made.items():
        rows = answers(options.folder, kind, flags)
        if [row["id"] for row in rows] != list(truths):
            sys.exit(f"{options.folder} has the answers for other documents; name a new FOLDER")
        for row in rows:
            flag = row.get("error") or ", ".join(reason["code"] for reason in row["review_reasons"])
            records, flagged_records = records + 1, flagged_records + bool(flag)
            for name, truth in truths[row["id"]].items():
                found = (row["value"] or {}).get(name)
                total, right = total + 1, right + (found == truth)
                if found != truth:
                    unflagged += not flag
                    print(f"{row['id']} {name}: {found!r} for {truth!r} ({flag or 'no review reason'})")
    print(f"\n{records} documents and {total} fields, model-labelled")
    print(f"fields right: {right / total:.3f}")
    print(f"fields wrong in a record with no flag: {unflagged / total:.3f}")
    print(f"records with a flag: {flagged_records / records:.3f}")


if __name__ == "__main__":
    main()
