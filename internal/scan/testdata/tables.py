"""Prints tables of made-up people, written by real tools, for the benchmarks.

Usage: tables.py tuning|scoring

Each line is a JSON object: the table's form, its text, and the kind and byte
range of each value. The rules were tuned on "tuning" alone. "scoring" has
other locales, seeds and column names.
"""

import csv
import html
import io
import json
import random
import sqlite3
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing

import duckdb
import mimesis
import pandas as pd
import polars as pl
from faker import Faker
from tabulate import tabulate

Makers = dict[str, Callable[[], object]]

BASE62 = string.ascii_letters + string.digits
LABELS = {
    "tuning": {
        "id": "ssn, national_id, Social Security Number, SSN, customer_ssn, nationalId, Tax ID, id_number",
        "card": "card, credit_card_number, Card No., card_number, CreditCard, cc_num, PAN",
        "password": "password, Password, user_pwd, passwd, PASSWORD, db_password, Temp Password",
        "key": "api_key, token, Secret Key, apiKey, access_token, client_secret, API Key",
        "account": "account_number, Bank Account, acct_no, AccountNumber, bank_account_number",
        "passport": "passport, passport_no, Passport Number, passportNo",
        "name": "name, Full Name, customer_name, Name, fullName",
        "address": "address, street_address, Address, home_address, Street",
        "birth": "dob, birth_date, Date of Birth, birthday, birthdate",
        "phone": "phone, Mobile, phone_number, Telephone, tel",
    },
    "scoring": {
        "id": "employee_ssn, National ID, social_security_no, TaxId, personal_id_number",
        "card": "payment_card, Credit Card Number, cardNumber, CARD_NO",
        "password": "initial_password, Pwd, loginPassword, User Password",
        "key": "API_TOKEN, secret, Access Key, refreshToken",
        "account": "Account No, payee_account_number, ACCT_NUM",
        "passport": "PASSPORT_NUM, Passport, traveller_passport",
        "name": "Employee Name, FULL_NAME, cardholder_name",
        "address": "Billing Address, address_line1, addr",
        "birth": "DOB, date_of_birth, Birth Date",
        "phone": "Phone No, mobile_number, contactPhone",
    },
}
FAKER_LOCALES = ["en_US", "en_GB", "de_DE", "fr_FR", "pt_BR", "ja_JP"]
MIMESIS_LOCALES = {
    "tuning": ["en_CA", "es_ES", "it_IT", "nl_NL", "pl_PL", "sv_SE", "zh_CN", "ru_RU", "es_MX"],
    "scoring": ["cs_CZ", "fi_FI", "hu_HU", "ko_KR", "no_NO", "tr_TR", "uk_UA", "pt_PT", "el_GR", "hr_HR"],
}


def from_faker(locale: str, seed: int) -> Makers:
    fake = Faker(locale)
    fake.seed_instance(seed)
    return {
        "id": fake.ssn,
        "card": fake.credit_card_number,
        "password": fake.password,
        "key": random.choice([fake.md5, fake.uuid4, lambda: fake.password(32, special_chars=False)]),
        "account": fake.bban,
        "passport": fake.passport_number,
        "name": fake.name,
        "address": fake.street_address,
        "birth": lambda: fake.date_of_birth().isoformat(),
        "phone": fake.phone_number,
    }


def from_mimesis(locale: str, seed: int) -> Makers:
    g = mimesis.Generic(mimesis.Locale(locale.split("_")[0]), seed=seed)
    other = from_faker(locale, seed)  # Mimesis has no national ids, accounts or passports.
    return other | {
        "card": g.payment.credit_card_number,
        "password": lambda: g.person.password(length=random.randint(8, 16)),
        "key": random.choice([lambda: g.random.randbytes(16).hex(), lambda: "".join(g.random.choices(BASE62, k=24))]),
        "name": g.person.full_name,
        "address": g.address.address,
        "birth": lambda: g.person.birthdate().isoformat(),
        "phone": g.person.phone_number,
    }


def sqlite(*commands: str) -> Callable[[pd.DataFrame], str]:
    def write(df: pd.DataFrame) -> str:
        with tempfile.NamedTemporaryFile() as file:
            with closing(sqlite3.connect(file.name)) as db:
                df.to_sql("people", db, index=False)
            return subprocess.check_output(["sqlite3", "-header", file.name, *commands], text=True)

    return write


def printed(*options: object) -> Callable[[pd.DataFrame], str]:
    def write(df: pd.DataFrame) -> str:
        with pd.option_context("display.width", 80, *options):
            return repr(df)

    return write


def grid(style: str) -> Callable[[pd.DataFrame], str]:
    return lambda df: tabulate(df, headers="keys", tablefmt=style, showindex=False, disable_numparse=True)


def as_json(orient: str, **options: object) -> Callable[[pd.DataFrame], str]:
    return lambda df: df.to_json(orient=orient, force_ascii=False, **options)


def polars(df: pd.DataFrame) -> pl.DataFrame:
    return pl.DataFrame(df.to_dict("list"), strict=False)


def duck(df: pd.DataFrame) -> str:
    return str(duckdb.from_df(df.astype(object)))


def rows(df: pd.DataFrame) -> list[list[object]]:
    return list(csv.reader(io.StringIO(df.to_csv(index=False))))


SELECT = "select * from people"
FORMS: dict[str, list[Callable[[pd.DataFrame], str]]] = {
    "csv": [
        lambda df: df.to_csv(),
        lambda df: df.to_csv(index=False, quoting=csv.QUOTE_ALL),
        lambda df: "\ufeffCustomer export;;\r\n\r\n" + df.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    ],
    "tsv": [lambda df: df.to_csv(sep="\t"), sqlite(".mode tabs", SELECT)],
    "pandas": [printed("display.max_columns", 20), printed("display.max_columns", 4), lambda df: df.to_string(index=False)],
    "series": [lambda df: "\n".join(repr(df[c]) for c in df), lambda df: "\n".join(repr(row) for _, row in df.iterrows())],
    "polars": [lambda df: str(polars(df)), lambda df: "\n".join(str(s) for s in polars(df))],
    "database": [sqlite(SELECT), *(sqlite(f".mode {mode}", SELECT) for mode in ["column", "table", "box", "line"]), duck, grid("psql")],
    "markdown": [lambda df: df.to_markdown(disable_numparse=True), sqlite(".mode markdown", SELECT)],
    "html": [lambda df: df.to_html(), grid("html"), sqlite(".mode html", SELECT)],
    "sql": [sqlite(".dump"), sqlite(".mode insert people", SELECT)],
    "json": [
        *map(as_json, ["records", "columns", "index", "split", "table"]),
        as_json("records", indent=2),
        as_json("records", lines=True),
    ],
    "python": [
        lambda df: repr(df.to_dict("records")),
        lambda df: repr(df.to_dict("list")),
        lambda df: repr(rows(df)),
        lambda df: "\n".join(map(repr, rows(df))),
    ],
    "escaped": [lambda df: repr(df.to_csv(index=False)), lambda df: json.dumps({"stdout": df.to_string()}, ensure_ascii=False)],
}


def spellings(value: str) -> Iterator[str]:
    """Yields the ways in which a tool may write a value, and then its start, for tools that cut it short."""
    quoted = json.dumps(value, ensure_ascii=False)[1:-1]
    doubled = value.replace('"', '""')
    yield from (value, quoted, quoted.replace("/", "\\/"), repr(value)[1:-1], doubled, value.replace("'", "''"))
    yield from (html.escape(value), html.escape(value, quote=False), html.escape(value).replace("&#x27;", "&#39;"))
    yield from (repr(text + "'\"")[1:-4] for text in (value, doubled))
    yield from (value[:n].rstrip() for n in range(len(value) - 1, 7, -1))


def locate(text: str, values: list[tuple[str, str]]) -> list[dict[str, object]]:
    """Leaves out the values that a tool did not print."""
    data, found = text.encode(), []
    for kind, value in values:
        spelling = next((s.encode() for s in spellings(value) if s in text), None)
        if spelling:
            start = data.index(spelling)
            found.append({"kind": kind, "from": start, "to": start + len(spelling)})
    return found


def table(makers: Makers, labels: dict[str, str]) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    size = random.randint(3, 10)
    kinds = random.sample(["id", "card", "password", "key"], 2) + random.sample(list(labels)[4:], random.randint(1, 3))
    columns: dict[str, list[object]] = {"amount": [round(random.uniform(1, 999), 2) for _ in range(size)]}
    columns["plan"] = random.choices(["free", "pro", "team plus"], k=size)
    values = []
    for kind in kinds:
        column = columns[random.choice(labels[kind].split(", "))] = [makers[kind]() for _ in range(size)]
        values += [(kind, str(value)) for value in column]
    df = pd.DataFrame({name: columns[name] for name in random.sample(list(columns), len(columns))})
    if random.random() < 0.5:  # Through read_csv, which makes numbers of digits.
        df = pd.read_csv(io.StringIO(df.to_csv(index=False)))
        df = df.astype({name: str for name in df if df[name].dtype in ("uint64", object)})  # too long for SQLite
    return df, values


def main(split: str) -> None:
    random.seed(split)
    locales = MIMESIS_LOCALES[split]
    sources = [make(locale, random.getrandbits(32)) for locale in locales for make in (from_faker, from_mimesis)]
    if split == "tuning":
        sources += [from_faker(locale, random.getrandbits(32)) for locale in FAKER_LOCALES]
    for form, writers in FORMS.items():
        for i in range(60):
            df, values = table(random.choice(sources), LABELS[split])
            text = "Loading, please wait\n" + writers[i % len(writers)](df) + "\nDone in 0.4 s\n"
            print(json.dumps({"form": form, "text": text, "values": locate(text, values)}))
    for makers in sources:
        for kind in ("phone", "card"):
            for value in (str(makers[kind]()) for _ in range(40)):
                text = f"We have {value} on file.\n"
                print(json.dumps({"form": "sentence", "text": text, "values": locate(text, [(kind, value)])}))


if __name__ == "__main__":
    main(sys.argv[1])
