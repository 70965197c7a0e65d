"""Seeded files with no totals in them, most of them small, in which figures add up only by chance."""

import math

TITLES = ["Emma", "Odes", "Total Recall", "1984", "The Salt Path", "Dune", "IT", "A Room of One's Own", "Persuasion"]
PRICES = [4.99, 5.99, 6.99, 7.99, 8.99, 9.99, 12.99, 14.99, 16.99, 19.99, 25.00]


def _price(chance):
    return chance.choice(
        [
            lambda: chance.choice(PRICES),
            lambda: chance.randint(100, 3000) / 100,
            lambda: chance.randint(1, 8) * 5,
            lambda: chance.randint(4, 80) / 4,
            lambda: round(math.exp(chance.gauss(3, 1.2)), 2),
        ]
    )


def _quantity(chance):
    return chance.choice(
        [
            lambda: chance.choice([1, 1, 1, 2, 2, 3]),
            lambda: chance.randint(1, 9),
            lambda: chance.randint(0, 60),
            lambda: int(chance.paretovariate(1.3)),
            lambda: chance.choice([1, 1, 2, 3, -1]),
        ]
    )


def ordinary_rows(chance, count=None, empty_share=None):
    """A header and its rows: a title, and some of what a shop's files have."""
    price, quantity = _price(chance), _quantity(chance)
    count = count or chance.choice([2, 3, 3, 3, 4, 4, 5, 6, 8, 12, 20, 40, 100, 400])
    empty_share = chance.choice([0, 0, 0, 0.03, 0.1]) if empty_share is None else empty_share
    first_id, rows = chance.choice([0, 1, 1, 1001]), []
    for number in range(count):
        unit, copies = price(), quantity()
        net = round(unit * copies, 2)
        rows.append(
            {
                "id": first_id + number,
                "day": f"2026-03-{1 + number // 20:02}",
                "title": chance.choice(TITLES),
                "store": chance.choice(["Leeds", "York"]),
                "qty": copies,
                "price": f"{unit:.2f}",
                "amount": f"{net:.2f}",
                "tax": f"{net / 5:.2f}",
                "gross": f"{net * 1.2:.2f}",
            }
        )
    figures = chance.choice(
        [
            ["qty"],
            ["amount"],
            ["amount", "qty"],
            ["qty", "price"],
            ["qty", "price", "amount"],
            ["qty", "amount", "tax", "gross"],
        ]
    )
    header = [
        *(name for name in ("id", "day") if chance.random() < 0.3),
        "title",
        *["store"] * (chance.random() < 0.4),
        *figures,
    ]
    cells = [["" if name != "id" and chance.random() < empty_share else row[name] for name in header] for row in rows]
    return [header, *cells]
