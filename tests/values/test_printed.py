"""Values as people and scanners print them. A `?` after a value says that it is ambiguous."""

from decimal import Decimal

import pytest

from fieldwise import InputError
from fieldwise.values.printed import check_locale, find_printed


def shown(text, kind, **how):
    return " ".join(f"{found.value}{'?' * found.ambiguous}" for found in find_printed(text, kind, **how))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("It comes to $48,200.", "48200"),
        ("Zu zahlen: 61,40 EUR", "61.40"),
        ("小計 ３４５０円、税込 ３，７９５円", "3450 3795"),
        ("TOTAL RM7.50 CASH RM 10.00", "7.50 10.00"),
        ("TOTAL RM 41 .80\nCASH 50. 00\nBolt M8 100", "41.80 50.00? 8 100"),
        ("Tea - 3.50\n  - 2.50 each\nRounding: - 0.02\nVoucher   - $4.00", "3.50 2.50 -0.02? -4.00?"),
        ("Rs.12,34,567.50", "1234567.50"),
        ("CHF 12'345.65 or 1’000.–", "12345.65 1000"),
        ("Montant : 12 345,60 €", "12345.60"),
        ("Preis 45,- €", "45"),
        ("Café 2€50, repas 18€ 20 min", "2.50 18 20"),
        ("Balance £72.10 CR, was 8.00CR, then 9.00 DR for 5 CR2032 cells", "-72.10? -8.00? 9.00 5 2032"),
        ("٣٬٤٥٠٫٥", "3450.5"),
        ("Balance: (72.10)", "-72.10"),
        ("Refund ($1,072) $(3.00) (4,50 €)", "-1072 -3.00 -4.50"),
        ("Change 2,310.00-", "-2310.00"),
        ("-$5 and $-6 and −7 and ▲800", "-5 -6 -7 -800"),
        ("Net: (320)\nLoss (320)", "-320 -320?"),
        ("five thousand dollars ($5,000) within thirty (30) days", "5000 30"),
        ("the deposit ($500) is due", "500?"),
        ("Call (555) 010-2000 (2019)", "555 10 2000 2019"),
        ("pages 10-20, $3-$4, ORD-77\n- 5 pears\nSum----9.00", "10 20 3 4 77 5 9.00"),
        ("GST (6.00%) .45", "6.00 0.45"),
        ("sizes 1,2,3 of version 1.2.3 on 10.0.0.1", "1 2 3"),
        ("$2.5M, 1,5 Mio. €, 3 lakh, 40k, 5m of rope", "2500000 1500000 300000 40000 5"),
        ("1億2千万円 3万5000円 1.5万", "120000000 35000 15000.0"),
        ("35 MUSD; 4,5 M€; 20 k€; TEUR 450; 4 MSEK", "35000000 4500000 20000 450000 4000000"),
        ("5 MUR; 5 MXN; 5 HK$; a $50 bill; 100 US dollars", "5 5 5 50 100"),
        ("2,5 mln zł; 12 tys. zł; R$ 5 mil; Rp 5 juta; 1,5 млн", "2500000 12000 5000 5000000 1500000"),
        ("$5 mil; 3 xyz EUR; $5zz; $4.15 B", "5? 3? 5? 4150000000?"),
        ("₫5 triệu; 20 nghìn VND; ₹5 cr; Rs 3 lacs; $2 quadrillion; ₹5 each", "5? 20? 5? 300000 2? 5"),
        ("$2-3 million, or 4 to 5 million", "2000000 3000000 4000000 5000000"),
        ("$900-1.2 million", "900? 1200000"),
        ("Der Betrag ist 1,5 Billion Euro", "1500000000000"),
        ("1,5 Billion", "1500000000?"),
        ("5 grand, or £6 grand for it, or 15 hundred", "5000 6000 1500"),
        ("2 grand pianos, 3 dozen eggs, 12.00 Grand Total", "2? 3? 12.00"),
        ("€2 billion", "2000000000"),
        ("-Ksh 5.00; -KSh6.00; -Xyz 7.00", "-5.00 -6.00 7.00?"),
        ("$34⁹⁵ and 450¹²", "34.95? 450"),
        ("2½ cups, 1.5e-3", "2.5 0.0015"),
        ("98765432109876543210.123456789012", "98765432109876543210.123456789012"),
        ("Weight 1.234", "1.234?"),
        ("Count 1,234", "1234?"),
        ("0.125 and 1234.567", "0.125 1234.567"),
        ("Menge 1.234 zu 5,60", "1234 5.60"),
        ("1.234 kg at 5.60", "1.234 5.60"),
        ("Section 3.1: 1.234", "3.1 1.234?"),
        ("We have sent the 1,200 parts.", "1200"),
        ("Wir liefern 1.200 Teile mit der Post.", "1200"),
        ("1.250 € or Rp 15.000", "1250 15000"),
        ("$3.459 a gallon, KWD 1.250", "3.459? 1.250?"),
        ("Lamp 2 150.00 300.00", "2 150.00 300.00"),
        ("Lampe 2 150,00 300,00", "2 150.00 300.00"),
        ("Lamp 2 150.00\nSum 1,150.00", "2 150.00 1150.00"),
        ("Sum 2 150.00", "2? 2150.00? 150.00?"),
        ("Sum 2 050.00 or $2 150.00", "2050.00 2150.00"),
    ],
)
def test_numbers(text, values):
    assert shown(text, "number") == values


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Due August 14, 2026.", "2026-08-14"),
        ("the 2nd day of Sept. 2024, or Sep 3rd '24", "2024-09-02 2024-09-03"),
        ("27/11/2018 8:13:39 PM", "2018-11-27"),
        ("27/11/201808:13", "2018-11-27"),
        ("07 APR 2018, 08APR18, 09-Apr-18, Apr/10/2018", "2018-04-07 2018-04-08 2018-04-09 2018-04-10"),
        ("20170916 and 17092017, not A20170916 or 99999999", "2017-09-16 2017-09-17"),
        ("2025-6-2 2025/06/03 2025. 06. 04.", "2025-06-02 2025-06-03 2025-06-04"),
        ("1er février 2025, 2 FEVRIER 2025, 3. Mrz 2025", "2025-02-01 2025-02-02 2025-03-03"),
        ("5 de mayo del 2025; 6 мая 2025 г.", "2025-05-05 2025-05-06"),
        ("２０２５年３月９日 令和元年5月1日 民國114年1月2日", "2025-03-09 2019-05-01 2025-01-02"),
        ("二〇二五年十二月二十日 2025년 3월 9일", "2025-12-20 2025-03-09"),
        ("ngày 9 tháng 3 năm 2025, 9 มีนาคม 2568", "2025-03-09 2025-03-09"),
        ("born 23/07/64", "1964-07-23"),
        ("31/02/2025, 10.1.12.14, 1.2.3, 12-34-56, 4 may be 12.50", ""),
        ("Due 05/06/2025", "2025-06-05?"),
        ("Pay $5 by 05/06/2025", "2025-05-06?"),
        ("RM5.00 11-02-19", "2019-02-11?"),
        ("05/05/2025 and 05.06.2025", "2025-05-05 2025-06-05"),
        ("05/06/2025, sent 04/28/2025", "2025-05-06 2025-04-28"),
        ("05/06/2025-28/06/2025", "2025-06-05 2025-06-28"),
        ("05-06-2025-28-06-2025", "2025-06-05 2025-06-28"),
        ("05/06/2025, 04/28/2025, 28/04/2025", "2025-06-05? 2025-04-28 2025-04-28"),
        ("05/06/2025 (May 6, 2025)", "2025-05-06 2025-05-06"),
        ("Facture pour vous : 05/06/2025", "2025-06-05"),
        ("領収書です 25/06/05", "2025-06-05"),
        ("3 listopada 2025", "2025-11-03?"),
        ("March 3 to April 5, 2025", "2025-03-03 2025-04-05"),
        ("March 3-15, 2025", "2025-03-03 2025-03-15"),
        ("28 December - 3 January 2026", "2025-12-28 2026-01-03"),
        ("Dec 28 – Jan 3, 2026", "2025-12-28 2026-01-03"),
        ("28.12.-03.01.2026", "2025-12-28 2026-01-03"),
        ("28 December 2025 - 3 January", "2025-12-28 2026-01-03?"),
        ("12-14 March 2026", "2026-03-12 2026-03-14"),
        ("du 1er au 31 juillet 2025", "2025-07-01 2025-07-31"),
        ("vom 1. bis 15. März 2025", "2025-03-01 2025-03-15"),
        ("signed 25/12/48", "2048-12-25?"),
        ("DOB: 25/12/48", "1948-12-25"),
        ("วันที่ 25/03/68", "2025-03-25?"),
        ("Sent 2025-03-01, due 25 March.", "2025-03-01 2025-03-25?"),
        ("due 25 March", ""),
    ],
)
def test_dates(text, values):
    assert shown(text, "date") == values


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("at 16:45, 8:13:39 PM, 12:05am, 12 p.m., 7pm", "16:45:00 20:13:39 00:05:00 12:00:00 19:00:00"),
        ("16h45, 16.45 Uhr, kl. 9.05, 4.45pm, noon", "16:45:00 16:45:00 09:05:00 16:45:00 12:00:00"),
        ("午後4時45分 下午4点半 오전 9시 ３時間", "16:45:00 16:30:00 09:00:00"),
        ("09:00-12:00", "09:00:00 12:00:00"),
        ("2:00-4:00 pm, 11:00 to 1 pm", "14:00:00 16:00:00 11:00:00 13:00:00"),
        ("10:00:01.25Z 10:00:00 -0500 10:00+05:30", "10:00:01.25Z 10:00:00-05:00 10:00:00+05:30"),
        ("9am EST, 9:00 (GMT), 9:00 UTC+2, 9:00 IST", "09:00:00-05:00 09:00:00Z 09:00:00+02:00 09:00:00+05:30?"),
        ("25:00, 1:2, $4.45, 5 amps, 4.45, 00:11:22:33:44", ""),
    ],
)
def test_times(text, values):
    assert shown(text, "time") == values


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Meet on 2026-02-11 at 09:15", "2026-02-11T09:15:00"),
        ("2026-02-11T09:15-03:00 20260211T091500Z", "2026-02-11T09:15:00-03:00 2026-02-11T09:15:00Z"),
        ("Wed, 11 Feb 2026 09:15:00 +0100", "2026-02-11T09:15:00+01:00"),
        ("Wed Feb 11 09:15:00 2026", "2026-02-11T09:15:00"),
        ("3pm on 11 Feb 2026\n4pm on 12 Feb 2026", "2026-02-11T15:00:00 2026-02-12T16:00:00"),
        ("Date: 27/11/2018\nTime: 20:13", "2018-11-27T20:13:00"),
        ("27/11/201808:13", "2018-11-27T08:13:00"),
        ("Due 11 Feb 2026", "2026-02-11T00:00:00?"),
    ],
)
def test_dates_with_times(text, values):
    assert shown(text, "date-time") == values


@pytest.mark.parametrize(
    ("text", "kind", "how", "values"),
    [
        ("1.234", "number", {"locale": "de-DE"}, "1234"),
        ("1.234 and 5,60", "number", {"locale": "en_US.UTF-8"}, "1.234 5.60"),
        ("1,234", "number", {"description": "Weight, with a decimal comma"}, "1.234"),
        ("1.234", "number", {"description": "As in 9.999,99"}, "1234"),
        ("1.234", "number", {"description": "In German format"}, "1234"),
        ("1.5 million, 2 billion", "number", {"description": "Revenue in millions"}, "1.5 2000"),
        ("05/06/2025", "date", {"locale": "en_US"}, "2025-05-06"),
        ("28/06/2025", "date", {"locale": "en_US"}, "2025-06-28"),
        ("05/06/2025", "date", {"locale": "ja_JP"}, "2025-06-05?"),
        ("05/06/2025", "date", {"description": "Printed as MM/DD/YYYY"}, "2025-05-06"),
        ("05/06/2025", "date", {"description": "Give it as YYYY-MM-DD"}, "2025-06-05?"),
        ("03/04/25", "date", {"locale": "en_CA"}, "2025-04-03?"),
        ("25/03/04", "date", {"locale": "fr_CA"}, "2004-03-25?"),
        ("03/04/25", "date", {"locale": "en_ZA"}, "2025-04-03?"),
        ("25/03/68", "date", {"locale": "th_TH"}, "2025-03-25?"),
        ("1403/12/05", "date", {"locale": "fa_IR"}, "1403-12-05?"),
        ("25/12/48", "date", {"description": "date of birth:"}, "1948-12-25"),
        ("3 listopada 2025", "date", {"locale": "hr"}, "2025-10-03"),
    ],
)
def test_what_settles_a_value(text, kind, how, values):
    assert shown(text, kind, **how) == values


def test_a_mention_has_its_sign_and_all_its_digits():
    text = "😀 12.50 each, (€1,200.00), -$3, 4.00-, RM9.00"
    found = find_printed(text, "number")
    assert [text[own.start : own.end] for own in found] == ["12.50", "(€1,200.00)", "-$3", "4.00-", "9.00"]
    assert found[1].value == Decimal("-1200.00")


@pytest.mark.parametrize("locale", ["german", "xx_YY", "", "../en", "de_DE_x_y_z", "a" * 999, 7, ["de"]])
def test_an_unknown_locale_is_refused_with_the_remedy(locale):
    with pytest.raises(InputError, match="such as en_US"):
        check_locale(locale)
