"""The invoices. A model wrote them and their labels, and the businesses are made up."""

# ruff: noqa: E501

from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple


class Country(NamedTuple):
    """`money` places a number beside its currency. `marks` are the thousands separator and the decimal mark."""

    currency: str
    money: str
    marks: tuple[str, str]
    words: str  # invoice, receipt, credit note, date, due, customer, item, quantity, price, amount, net, tax, total, cash, change


_ENGLISH = "Invoice|Receipt|Credit note|Date|Due|Bill to|Item|Qty|Price|Amount|Subtotal|{}|Total|Cash|Change"
_GERMAN = "Rechnung|Quittung|Gutschrift|Datum|Fällig|Kunde|Artikel|Menge|Preis|Betrag|Netto|{}|Gesamt|Bar|Rückgeld"
COUNTRIES = {
    "US": Country("USD", "${}", (",", "."), _ENGLISH.format("Sales tax")),
    "GB": Country("GBP", "£{}", (",", "."), _ENGLISH.format("VAT")),
    "IN": Country("INR", "Rs. {}", (",", "."), _ENGLISH.format("GST")),
    "DE": Country("EUR", "{} €", (".", ","), _GERMAN.format("MwSt.")),
    "CH": Country("CHF", "CHF {}", ("'", "."), _GERMAN.format("MWST")),
    "FR": Country("EUR", "{} €", ("\xa0", ","), "Facture|Reçu|Avoir|Date|Échéance|Client|Article|Qté|Prix|Montant|Total HT|TVA|Total TTC|Espèces|Rendu"),
    "ES": Country("EUR", "{} €", (".", ","), "Factura|Recibo|Abono|Fecha|Vence|Cliente|Concepto|Cant.|Precio|Importe|Base|IVA|Total|Efectivo|Cambio"),
    "IT": Country("EUR", "€ {}", (".", ","), "Fattura|Scontrino|Nota di credito|Data|Scadenza|Cliente|Articolo|Q.tà|Prezzo|Importo|Imponibile|IVA|Totale|Contanti|Resto"),
    "NL": Country("EUR", "EUR {}", (".", ","), "Factuur|Bon|Creditnota|Datum|Vervalt|Klant|Artikel|Aantal|Prijs|Bedrag|Subtotaal|Btw|Totaal|Contant|Terug"),
    "BR": Country("BRL", "R$ {}", (".", ","), "Fatura|Recibo|Nota de crédito|Data|Vencimento|Cliente|Item|Qtd|Preço|Valor|Subtotal|ISS|Total|Dinheiro|Troco"),
    "SE": Country("SEK", "{} kr", (" ", ","), "Faktura|Kvitto|Kreditnota|Datum|Förfaller|Kund|Artikel|Antal|Pris|Belopp|Netto|Moms|Totalt|Kontant|Växel"),
    "PL": Country("PLN", "{} zł", (" ", ","), "Faktura|Paragon|Korekta|Data|Termin|Nabywca|Nazwa|Ilość|Cena|Wartość|Netto|VAT|Razem|Gotówka|Reszta"),
    "JP": Country("JPY", "{}円", (",", ""), "請求書|領収書|返金|発行日|支払期限|宛先|品目|数量|単価|金額|小計|消費税|合計|お預り|お釣り"),
}  # fmt: skip


class Case(NamedTuple):
    """`items` is "quantity*description@price" with semicolons between. `negative` is how a credit is printed."""

    file: str  # the layout, and then the suffix
    country: str
    supplier: str
    address: str
    date: str
    printed_date: str
    printed_due: str
    tax_percent: str | None
    items: str
    negative: str = "-{}"
    full_width: bool = False

    def lines(self):
        """Each item's description, quantity, price and amount."""
        parts = ((*head.split("*"), price) for head, price in (item.split("@") for item in self.items.split("; ")))
        return [(name, int(count), Decimal(price), int(count) * Decimal(price)) for count, name, price in parts]

    def sums(self):
        """The net amount, the tax or None, and the total."""
        net = sum(line[-1] for line in self.lines())
        step = Decimal("0.01" if COUNTRIES[self.country].marks[1] else "1")
        tax = self.tax_percent and (net * Decimal(self.tax_percent) / 100).quantize(step, ROUND_HALF_UP)
        return net, tax, net + (tax or 0)

    def truth(self):
        _, tax, total = self.sums()
        return {
            "supplier": self.supplier,
            "date": self.date,
            "total": float(total),
            "tax": None if tax is None else float(tax),
            "currency": COUNTRIES[self.country].currency,
            "items": [{"description": d, "quantity": q, "amount": float(amount)} for d, q, _, amount in self.lines()],
        }


# A date such as 03/04/25 has something beside it that settles it: the language, the currency or the due date.
CASES = [
    Case("table.pdf", "US", "Harbor Lane Supply Co.", "88 Dock St, Portland, ME 04101", "2025-03-25", "March 25, 2025", "April 24, 2025", "5.5", "4*Steel shelving unit@312.50; 10*Shelf bracket@3.45"),
    Case("table.docx", "DE", "Tischlerei Eichenhof GmbH", "Lindenweg 4, 34117 Kassel", "2025-04-03", "03.04.2025", "17.04.2025", "19", "2*Esstisch Eiche@1249.00; 6*Stuhl@189.90"),
    Case("letter.eml", "GB", "Fernbank Web Studio Ltd", "2 Mill Yard, Leeds LS1 4AB", "2024-11-07", "7 November 2024", "21 November 2024", "20", "1*Website redesign@2400.00; 12*Hosting@15.00"),
    Case("receipt.pdf", "FR", "Boulangerie du Petit Pont", "5 rue des Lilas, 69003 Lyon", "2025-02-14", "14/02/25", "", "5.5", "2*Baguette@1.20; 3*Croissant@1.35; 1*Tarte aux pommes@14.50"),
    Case("sides.pdf", "GB", "Oakmere Catering Ltd", "14 High Row, York YO1 7HH", "2025-06-02", "02/06/2025", "30/06/2025", "20", "80*Buffet lunch@14.25; 1*Early booking discount@-75.00", "({})"),
    Case("html.eml", "US", "Cloudpine Software Inc.", "410 Fir Ave, Boise, ID 83702", "2025-01-09", "Jan 9, 2025", "Feb 8, 2025", None, "25*Team seat@48.00; 1*Priority support@299.00"),
    Case("table.pdf", "ES", "Muebles Sierra Alta S.L.", "Calle Olmo 21, 28012 Madrid", "2025-05-12", "12 de mayo de 2025", "11 de junio de 2025", "21", "1*Sofá de tres plazas@1150.00; 2*Cojín@24.95"),
    Case("table.docx", "US", "Redfield Tool Rental LLC", "7 Quarry Rd, Dayton, OH 45402", "2025-08-04", "08/04/2025", "08/18/2025", None, "1*Returned deposit@-450.00", "({})"),
    Case("receipt.pdf", "US", "Corner Fig Market", "19 Elm St, Austin, TX 78701", "2024-12-19", "12/19/24", "", "8.25", "2*Oat milk@4.29; 1*Coffee beans@13.99; 6*Lime@0.45"),
    Case("attached.eml", "DE", "Druckhaus Nordlicht KG", "Am Hafen 9, 24103 Kiel", "2025-03-18", "18. März 2025", "1. April 2025", "19", "5000*Flyer A5@0.22; 1*Versand@12.90"),
    Case("table.docx", "JP", "株式会社みどり文具", "東京都台東区浅草1-2-3", "2025-07-15", "2025年7月15日", "2025年8月31日", "10", "20*コピー用紙@640; 3*インク@2980"),
    Case("sides.pdf", "CH", "Alpenblick Elektro AG", "Seestrasse 40, 6004 Luzern", "2025-09-05", "05.09.2025", "05.10.2025", "8.1", "1*Wärmepumpe@12450.00; 14*Montagestunde@115.00"),
    Case("letter.docx", "FR", "Atelier Verre et Plomb SARL", "12 quai Bleu, 44000 Nantes", "2024-10-01", "1er octobre 2024", "31 octobre 2024", "20", "3*Vitrail restauré@1480.00"),
    Case("html.eml", "NL", "Fietsen De Reiger B.V.", "Kade 18, 3511 AB Utrecht", "2025-04-22", "22 april 2025", "6 mei 2025", "21", "1*Bakfiets@2899.00; 2*Kinderhelm@34.50"),
    Case("pages.pdf", "US", "Northgate Freight Corp.", "900 Rail Blvd, Omaha, NE 68102", "2025-02-28", "28-Feb-2025", "30-Mar-2025", None, "2*Container haul@6250.00; 1*Fuel surcharge@875.40; 3*Waiting hour@95.00"),
    Case("receipt.pdf", "DE", "Getränke Sonnenquell", "Markt 3, 99084 Erfurt", "2025-01-11", "11.01.25", "", "19", "2*Apfelschorle Kasten@9.80; 1*Leergut@-3.30", "{}-"),
    Case("table.docx", "PL", "Hurtownia Biały Klon Sp. z o.o.", "ul. Polna 7, 61-001 Poznań", "2025-06-17", "17.06.2025", "01.07.2025", "23", "40*Płyta gipsowa@38.50; 8*Klej montażowy@27.99"),
    Case("letter.eml", "ES", "Academia Faro Norte", "Av. del Mar 3, 39004 Santander", "2025-09-03", "03/09/2025", "17/09/2025", None, "3*Curso de inglés@420.00; 1*Matrícula@60.00"),
    Case("table.pdf", "IN", "Lotus Gate Textiles Pvt Ltd", "22 Ring Road, Surat 395002", "2025-03-21", "21-03-2025", "20-04-2025", "5", "500*Cotton fabric roll@1250.00; 1*Freight@8400.00"),
    Case("sides.pdf", "IT", "Ceramiche Valdorata S.r.l.", "Via Roma 15, 48018 Faenza", "2024-07-09", "9 luglio 2024", "8 agosto 2024", "22", "120*Piatto decorato@18.50; 30*Vaso grande@42.00"),
    Case("html.eml", "BR", "Estúdio Maré Alta Ltda", "Rua das Flores 55, Recife", "2025-05-06", "06/05/2025", "20/05/2025", "5", "1*Ensaio fotográfico@3200.00; 2*Álbum impresso@475.00"),
    Case("table.pdf", "GB", "Thistledown Print Ltd", "6 Canal St, Glasgow G4 0AD", "2025-07-23", "23 Jul 25", "", "20", "2*Misprinted banner@-625.00", "({})"),
    Case("receipt.docx", "GB", "The Copper Kettle Tearoom", "1 Abbey Sq, Bath BA1 1LY", "2025-08-16", "16/08/25", "", None, "2*Cream tea@8.75; 1*Lemonade@3.20"),
    Case("table.pdf", "SE", "Norrsken Kontor AB", "Storgatan 12, 903 26 Umeå", "2025-10-02", "2025-10-02", "2025-11-01", "25", "4*Kontorsstol@3495.00; 4*Skrivbordslampa@549.00"),
    Case("letter.eml", "DE", "Fahrschule Grünphase", "Ringstraße 2, 79098 Freiburg", "2024-12-02", "2. Dezember 2024", "16. Dezember 2024", "19", "18*Fahrstunde@58.00; 1*Prüfungsgebühr@129.83"),
    Case("pages.pdf", "FR", "Transports Val de Brume SAS", "3 route du Lac, 74000 Annecy", "2025-01-06", "06/01/2025", "20/01/2025", "20", "2*Déménagement@5340.00; 60*Carton@2.50"),
    Case("table.docx", "US", "Bluestem Legal Services PC", "55 Court Pl, Topeka, KS 66603", "2025-09-30", "September 30, 2025", "October 30, 2025", None, "50*Contract review hour@250.00; 1*Filing fee@405.00; 1*Retainer applied@-2000.00", "({})"),
    Case("receipt.eml", "JP", "喫茶こもれび", "京都市左京区北白川5-1", "2025-03-08", "2025年3月8日", "", "10", "2*ブレンドコーヒー@520; 1*チーズケーキ@640", full_width=True),
    Case("sides.pdf", "DE", "Solartechnik Hellweg GmbH", "Werkstraße 30, 59494 Soest", "2025-05-27", "27.05.25", "", "19", "5*Modul zurückgenommen@-250.00", "{}-"),
    Case("attached.eml", "US", "Juniper Ridge Landscaping", "3 Sage Ct, Bend, OR 97701", "2025-05-01", "5/1/25", "5/31/25", None, "4*Lawn service@85.00; 12*Mulch bag@6.75; 1*Tree removal@1100.00"),
    Case("receipt.pdf", "IT", "Trattoria Il Gelso", "Piazza Erbe 2, 37121 Verona", "2025-06-21", "21/06/25", "", "10", "2*Risotto@14.00; 1*Vino della casa@12.00; 2*Caffè@1.50; 2*Coperto@2.50"),
    Case("letter.docx", "GB", "Wrenfield Surveyors LLP", "9 Castle Hill, Ludlow SY8 1AA", "2025-02-03", "3rd February 2025", "3rd March 2025", "20", "1*Building survey@1050.00; 64*Mileage@0.45"),
    Case("html.eml", "FR", "Librairie Page Blanche", "8 place Verte, 59000 Lille", "2025-08-12", "12 août 2025", "", "5.5", "2*Atlas retourné@-49.00"),
    Case("table.pdf", "BR", "Oficina Ponte Velha ME", "Av. Brasil 900, Curitiba", "2024-11-28", "28 de novembro de 2024", "12 de dezembro de 2024", "5", "1*Revisão do motor@1875.50; 4*Pneu@489.90"),
    Case("table.docx", "CH", "Käserei Sonnmatt GmbH", "Dorfplatz 1, 3550 Langnau", "2025-11-14", "14. November 2025", "14. Dezember 2025", "2.6", "12*Bergkäse Laib@148.00; 30*Butter@4.20"),
    Case("sides.pdf", "NL", "Kwekerij Het Zilverblad", "Dijkweg 77, 2675 AC Naaldwijk", "2025-03-10", "10-03-2025", "24-03-2025", "9", "1500*Tulpenbol@0.85; 20*Potgrond@6.40"),
    Case("letter.eml", "IN", "Banyan Row Consulting", "4 MG Road, Pune 411001", "2025-10-17", "17 Oct 2025", "16 Nov 2025", "18", "3*Audit week@85000.00"),
    Case("receipt.pdf", "ES", "Ferretería El Roble", "Calle Mayor 8, 50001 Zaragoza", "2025-04-19", "19/04/25", "", "21", "1*Taladro@64.90; 50*Tornillo@0.08; 2*Broca@3.75"),
    Case("table.pdf", "JP", "青葉精機株式会社", "仙台市青葉区本町2-4", "2024-09-20", "2024/09/20", "2024/10/31", "10", "2*精密部品@128000; 1*送料@1500"),
    Case("html.eml", "PL", "Studio Czarny Bez", "ul. Długa 14, 80-827 Gdańsk", "2025-02-05", "5 lutego 2025", "19 lutego 2025", "23", "1*Projekt logo@2500.00; 200*Wizytówka@0.65"),
    Case("letter.docx", "SE", "Måleri Tre Penslar AB", "Kajen 5, 211 19 Malmö", "2025-05-15", "15 maj 2025", "14 juni 2025", "25", "32*Målningstimme@540.00; 6*Väggfärg@899.00"),
    Case("pages.pdf", "GB", "Saltmarsh Boatworks Ltd", "The Hard, Maldon CM9 5HN", "2024-04-11", "11 April 2024", "11 May 2024", "20", "1*Hull repair@10875.00; 6*Winter storage@140.00; 2*Antifouling paint@89.95; 1*Loyalty credit@-250.00"),
]  # fmt: skip
