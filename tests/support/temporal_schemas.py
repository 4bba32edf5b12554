"""Generates a shop with every kind of time, as plain rows that state when they become available.

The fields that start with an underscore are that ground truth, and are not saved.
"""

import copy
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

START, DAY, HOUR = datetime(2022, 1, 1), timedelta(days=1), timedelta(hours=1)
DAY_COUNT, CUSTOMER_COUNT = 700, 24
READING_DELAY, TIP_DELAY = timedelta(hours=30), timedelta(days=9)
_EPOCH = datetime(1970, 1, 1)

EVENT_ENCODINGS = [
    (None, lambda time: {"ordered_at": time}),
    ("day", lambda time: {"order_date": time.date().isoformat()}),
    (None, lambda time: {"created": (time - _EPOCH) // timedelta(seconds=1)}),
    (None, lambda time: {"ts": (time - _EPOCH) // timedelta(microseconds=1)}),
    (None, lambda time: {"date": time.date().isoformat(), "time": f"{time:%H:%M}"}),
    ("day", lambda time: {"year": time.year, "month": time.month, "day": time.day}),
]
PERIOD_ENCODINGS = [
    (1, lambda start: {"year": start.year, "month": start.month}),
    (1, lambda start: {"period": start.year * 100 + start.month}),
    (3, lambda start: {"quarter": f"{start.year}Q{start.month // 3 + 1}"}),
    (12, lambda start: {"year": start.year}),
]


def add_months(start, count):
    year, month = divmod(start.year * 12 + start.month - 1 + count, 12)
    return datetime(year, month + 1, 1)


def floor_to_day(time):
    return datetime(time.year, time.month, time.day)


class Shop:
    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.customer_ids = [f"c{index}" if seed % 2 else 100 + 7 * index for index in range(CUSTOMER_COUNT)]
        self.tables = {name: [] for name in ("customers", "orders", "order_lines", "revenue", "ratings", "readings")}
        for customer_id in self.customer_ids:
            self.tables["customers"].append({"customer_id": customer_id, "segment": self.draw("retail", "trade")})
            self.draw_churn(self.tables["customers"][-1], START)
            self.add_periods(customer_id)
            self.add_ratings(customer_id, START + int(self.rng.integers(0, 60)) * DAY)
        for time in sorted(self.draw_time(START) for _ in range(260)):
            self.add_order(time)
            self.add_reading(self.draw_time(START))

    def draw(self, *values):
        return values[self.rng.integers(len(values))]

    def draw_number(self):
        return None if self.rng.random() < 0.1 else round(float(self.rng.normal(50, 30)), 2)

    def draw_time(self, after):
        """Times are multiples of 6 hours, so that they often tie with each other and with cutoffs."""
        return after + int(self.rng.integers(1, max((START + DAY_COUNT * DAY - after) // (6 * HOUR), 9))) * 6 * HOUR

    def draw_churn(self, customer, after):
        date = floor_to_day(self.draw_time(after + DAY)) if self.rng.random() < 0.6 else None
        customer |= {"churn_date": date, "churned": date is not None}

    def draw_repayment(self, order, after):
        date = floor_to_day(after) + int(self.rng.integers(2, 120)) * DAY if self.rng.random() < 0.7 else None
        order |= {"repaid_date": date, "repaid_amount": date and round(float(self.rng.uniform(5, 99)), 2)}

    def add_order(self, time):
        period, encode = EVENT_ENCODINGS[self.seed % len(EVENT_ENCODINGS)]
        event = floor_to_day(time) if period else time
        order = {"order_id": 5000 + max((row["order_id"] - 4999 for row in self.tables["orders"]), default=0)}
        order |= {"customer_id": self.draw(*self.customer_ids), **encode(time)}
        order |= {"amount": self.draw_number(), "tip": self.draw_number()}
        order |= {"_event": event, "_available": event + DAY if period else event}
        if self.seed % 3 == 0:
            order["recorded_at"] = time + int(self.rng.integers(0, 6)) * 6 * HOUR
            order["_available"] = max(order["_available"], order["recorded_at"])
        self.draw_repayment(order, time)
        self.tables["orders"].append(order)
        for _ in range(self.rng.integers(0, 4)):
            line = {"order_id": order["order_id"], "weight": self.draw_number(), "_available": order["_available"]}
            self.tables["order_lines"].append(line)

    def add_reading(self, time):
        reading = {"customer_id": self.draw(*self.customer_ids), "measured_at": time, "level": self.draw_number()}
        self.tables["readings"].append(reading | {"_event": time, "_available": time + READING_DELAY})

    def add_periods(self, customer_id):
        month_count, encode = PERIOD_ENCODINGS[self.seed % len(PERIOD_ENCODINGS)]
        for offset in range(-48 if month_count == 12 else 0, 24, month_count):
            start, end = add_months(START, offset), add_months(START, offset + month_count)
            row = {"customer_id": customer_id, **encode(start), "revenue": self.draw_number()}
            self.tables["revenue"].append(row | {"_event": end - DAY, "_available": end})

    def add_ratings(self, customer_id, start):
        """Each interval includes its last day, and some are followed by a gap."""
        while start < START + DAY_COUNT * DAY:
            last_day = start + int(self.rng.integers(30, 200)) * DAY
            row = {"customer_id": customer_id, "valid_from": start, "valid_to": last_day, "score": self.draw_number()}
            self.tables["ratings"].append(row | {"_event": start, "_available": start, "_expires": last_day + DAY})
            start = last_day + self.draw(1, 1, 40) * DAY

    def change_future(self, cutoff):
        """Return a copy in which what becomes available after `cutoff` is changed, deleted and added to."""
        shop = copy.deepcopy(self)
        tables, rng = shop.tables, shop.rng
        for name in sorted(tables.keys() - {"customers"}):
            tables[name] = [row for row in tables[name] if row["_available"] <= cutoff or shop.draw(True, True, False)]
        order_ids = {order["order_id"] for order in tables["orders"]}
        tables["order_lines"] = [line for line in tables["order_lines"] if line["order_id"] in order_ids]
        for row in (*tables[name] for name in sorted(tables.keys() - {"customers"})):
            if row["_available"] > cutoff:
                row |= {name: shop.draw_number() for name in sorted(row.keys() & _MEASURES)}
        for order in tables["orders"]:
            if order["_available"] + TIP_DELAY > cutoff:
                order["tip"] = shop.draw_number()
            if order["repaid_date"] is None or order["repaid_date"] + DAY > cutoff:
                shop.draw_repayment(order, max(cutoff, order["_event"]))
        for customer in tables["customers"]:
            if customer["churn_date"] is None or customer["churn_date"] + DAY > cutoff:
                shop.draw_churn(customer, cutoff)
        for rating in tables["ratings"]:
            if rating["_available"] <= cutoff < rating["_expires"] and rng.random() < 0.5:
                rating["valid_to"] = floor_to_day(cutoff)
        for time in sorted(shop.draw_time(cutoff + DAY) for _ in range(40)):
            shop.add_order(time)
            shop.add_reading(time - DAY - 6 * HOUR)
        return shop

    def to_files(self, directory):
        frames = {name: pd.DataFrame(rows) for name, rows in self.tables.items()}
        order_counts = frames["orders"]["customer_id"].value_counts()
        frames["customers"]["order_count"] = order_counts.reindex(self.customer_ids, fill_value=0).to_numpy()
        suffix = "csv" if self.seed % 2 else "parquet"
        return {f"{directory}/{name}.{suffix}": frame.filter(regex="^[^_]") for name, frame in frames.items()}

    def make_labels(self, row_count, last_cutoff):
        rng = np.random.default_rng(self.seed)
        customer_ids = rng.choice(np.array([*self.customer_ids, None, "unknown"], object), row_count)
        hours = np.append(0, rng.integers(0, (last_cutoff - START) // (6 * HOUR), row_count - 1) * 6)
        cutoffs = pd.Series([last_cutoff - int(count) * HOUR for count in hours]).mask(np.arange(row_count) % 17 == 5)
        return pd.DataFrame({"customer_id": customer_ids, "cutoff": cutoffs})


_MEASURES = {"amount", "weight", "revenue", "score", "level"}
