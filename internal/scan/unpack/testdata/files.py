"""Writes files with the real tools, to DIR/<what DLP must say of the file>/<name>."""

import datetime
import decimal
import gzip
import io
import json
import random
import sqlite3
import subprocess
import sys
import tarfile
import zipapp
import zipfile
import zlib
from pathlib import Path

import matplotlib
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pyarrow.parquet.encryption as encryption
import pypdf
import urllib3
from matplotlib.figure import Figure
from msoffcrypto.format.ooxml import OOXMLFile
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

random.seed(1)
CARD = "4539578763621486"
TOKEN = "ghp_" + "".join(random.choices("abcdefghijkLMNOPQRSTUV0123456789", k=36))
PASSWORD = "x7Kq2mVt9LpZ"
SSNS = ["536221847", "412736590", "301482759"]
NAMES = ["Ana", "Bo", "Cy"]


def path(verdict, name):
    folder = Path(sys.argv[1], verdict)
    folder.mkdir(exist_ok=True)
    return str(folder / name)


def save(verdict, name, content):
    Path(path(verdict, name)).write_bytes(content)


def load(verdict, name):
    return Path(path(verdict, name)).read_bytes()


def png():
    out = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(out, "png")
    return out.getvalue()


def columnar(verdict, name, table):
    pa.parquet.write_table(table, path(verdict, name + ".parquet"), row_group_size=1000)
    pa.feather.write_feather(table, path(verdict, name + ".feather"), chunksize=1000)
    with pa.ipc.new_stream(path(verdict, name + ".arrows"), table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
        stream.write_table(table)


def everywhere(verdict, name, frame):
    columnar(verdict, name, pa.Table.from_pandas(frame))
    frame.to_excel(path(verdict, name + ".xlsx"))
    frame.to_excel(path(verdict, name + ".ods"), index=False)
    with sqlite3.connect(path(verdict, name + ".db")) as db:
        frame.to_sql("people", db)


def tables():
    everywhere("card", "text", pd.DataFrame({"name": NAMES, "note": ["", f'paid, by "{CARD}"', None]}))
    everywhere("card", "float", pd.DataFrame({"name": NAMES, "card": [None, int(CARD), None]}))
    everywhere("us-ssn", "number", pd.DataFrame({"name": NAMES, "ssn": map(int, SSNS)}))
    everywhere("us-ssn", "alone", pd.DataFrame({"ssn": SSNS}))
    everywhere("password", "column", pd.DataFrame({"user": ["ana"], "password": [PASSWORD]}))
    everywhere("password", "json", pd.DataFrame({"config": [json.dumps({"password": PASSWORD})]}))
    everywhere("github-pat", "header", pd.DataFrame({TOKEN: [1]}))
    rows = 300
    everywhere("clean", "sales", pd.DataFrame({
        "order_id": [random.randrange(10**15, 2**53) for _ in range(rows)],
        "at": pd.date_range("2024-01-01", periods=rows, freq="37min"),
        "region": pd.Categorical(random.choices(["north", "south"], k=rows)),
        "price": [random.random() * 100 for _ in range(rows)],
        "paid": [True] * rows,
    }))

    ids = [random.randrange(10**15, 2**53) for _ in range(150_000)]
    pa.parquet.write_table(pa.table({"id": ids, "hash": [-n for n in ids]}), path("clean", "many-ids.parquet"))
    columnar("card", "cards-after-ids", pa.table({"ref": ids[:1000] + [int(CARD)] * 8}))
    columnar("card", "cards-among-ids", pa.table({"ref": [int(CARD) if i % 2 else n for i, n in enumerate(ids[:100])]}))
    columnar("card", "card-beside-ids", pa.table({"id": ids[:100], "n": [None] * 99 + [int(CARD)]}))

    late = pa.table({"note": ["fine"] * 2500 + [CARD]})
    columnar("card", "late", late)
    for codec in ["none", "gzip", "brotli", "lz4", "zstd"]:
        pa.parquet.write_table(late, path("card", codec + ".parquet"), compression=codec, use_dictionary=False, data_page_version="2.0")
    columnar("card", "decimal", pa.table({"n": pa.array([decimal.Decimal(CARD)], pa.decimal128(20, 2))}))
    columnar("card", "view", pa.table({"n": pa.array([CARD], pa.string_view())}))
    columnar("card", "nested", pa.table({"orders": [[{"id": 1, "paid": [[0], [1, int(CARD)]]}], None, []]}))
    columnar("us-ssn", "list", pa.table({"id": [1], "ssn": [SSNS]}))
    columnar("us-ssn", "struct", pa.table({"person": [{"name": n, "ssn": s} for n, s in zip(NAMES, SSNS)]}))
    columnar("password", "map", pa.table({"env": pa.array([[("a", "b"), ("password", PASSWORD)]], pa.map_(pa.string(), pa.string()))}))
    columnar("card", "category", pa.Table.from_pandas(pd.DataFrame({"c": pd.Categorical(["none", CARD])})[:1]))
    columnar("github-pat", "metadata", pa.table({"a": [1]}).replace_schema_metadata({"source": TOKEN}))
    columnar("github-pat", "packed-cell", pa.table({"b": [gzip.compress(TOKEN.encode())]}))
    columnar("binary+github-pat", "binary-cell", pa.table({"b": [b"\0\1" + TOKEN.encode() + b"\0"]}))
    columnar("image", "image-cell", pa.table({"b": [png()]}))
    columnar("clean", "empty", pa.table({"a": pa.array([], pa.int64())}))
    columnar("clean", "types", pa.table({
        "null": [None], "date": [datetime.date(2024, 1, 2)], "time": [datetime.time(1, 2)], "duration": [datetime.timedelta(1)],
        "zoned": pa.array([int(CARD)], pa.timestamp("us", "Asia/Tokyo")), "unsigned": pa.array([2**64 - 1], pa.uint64()),
        "vector": pa.array([[0.5, 1.5]], pa.list_(pa.float32(), 2)), "large": pa.array([["a"]], pa.large_list(pa.large_string())),
    }))
    save("github-pat", "appended.arrows", load("clean", "types.arrows") + TOKEN.encode())

    class Keys(encryption.KmsClient):
        def wrap_key(self, key, _):
            return key.hex()

    for plain_footer in (False, True):
        config = encryption.EncryptionConfiguration(footer_key="f", column_keys={"k": ["note"]}, plaintext_footer=plain_footer)
        keys = encryption.CryptoFactory(lambda _: Keys()).file_encryption_properties(encryption.KmsConnectionConfig(), config)
        pa.parquet.write_table(late, path("encrypted", f"footer-{plain_footer}.parquet"), encryption_properties=keys)


def sheets():
    def book(verdict, name, rows, change=lambda sheet: None):
        workbook = openpyxl.Workbook()
        sheet = workbook.create_sheet("second")
        for row in rows:
            sheet.append(row)
        change(sheet)
        workbook.save(path(verdict, name + ".xlsx"))

    people = [["name", "ssn"], *zip(NAMES, SSNS)]
    book("us-ssn", "title", [["Staff in 2024"], [], *people])
    book("us-ssn", "second-table", [["team", "size", "floor"], ["a", 1, 2], [], *people])
    book("us-ssn", "gaps", [[None, "name", "note", "ssn"], [], *([None, n, None, s] for n, s in zip(NAMES, SSNS))])
    book("card", "formula", [[f'=CONCAT("{CARD}")']])
    book("card", "comment", [["a"]], lambda sheet: setattr(sheet["A1"], "comment", openpyxl.comments.Comment(CARD, "me")))
    book("card", "past-the-header", [["a", "b"], [1, 2, 3, int(CARD)]])
    with open(path("encrypted", "locked.xlsx"), "wb") as out:
        OOXMLFile(io.BytesIO(load("clean", "sales.xlsx"))).encrypt("open sesame", out)


def databases():
    def database(verdict, name, script):
        db = sqlite3.connect(path(verdict, name + ".db"), isolation_level=None)
        db.executescript("PRAGMA secure_delete = off; PRAGMA synchronous = off;" + script)
        db.close()

    def numbers(count):
        return f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"

    for kind, key in (("keyed", "id INTEGER PRIMARY KEY"), ("text-first", "id TEXT"), ("number-first", "id INT")):
        for stored, verdict, value in (("TEXT", "card", CARD), ("INTEGER", "card", CARD), ("TEXT", "github-pat", TOKEN)):
            for count in (3, 2000):
                fill = f"""CREATE TABLE t({key}, name TEXT, v {stored}, zip TEXT);
                    {numbers(count)} INSERT INTO t SELECT i, 'Ana', CASE i WHEN {count - 1} THEN '{value}' END, '94110' FROM n;"""
                for how, delete in (("one", "DELETE FROM t WHERE v NOT NULL"), ("each", "DELETE FROM t WHERE 1"), ("all", "DELETE FROM t")):
                    database(verdict, f"deleted-{how}-of-{count}-{kind}-{stored}", fill + delete)
    database("card", "dropped", f"CREATE TABLE t(a TEXT); INSERT INTO t VALUES ('paid by {CARD}.'); DROP TABLE t")
    database("card", "wal", f"PRAGMA journal_mode = wal; CREATE TABLE t(a PRIMARY KEY) WITHOUT ROWID; INSERT INTO t VALUES ({CARD})")
    database("card", "utf16", f"PRAGMA encoding = 'UTF-16'; CREATE TABLE \"a \"\"b\"(a); INSERT INTO \"a \"\"b\" VALUES ('{CARD}')")
    database("card", "long", f"CREATE TABLE t(a); INSERT INTO t VALUES (printf('%.9000c', ' ') || '{CARD}')")
    database("binary+card", "search", f"CREATE VIRTUAL TABLE t USING fts5(a); INSERT INTO t VALUES ('{CARD}')")
    database("card", "view", f"CREATE VIEW v AS SELECT '{CARD}'")
    database("clean", "endless-view", "CREATE VIEW v AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n")
    database("clean", "neighbours", f"""CREATE TABLE t(a TEXT, b TEXT, c AS (a || b));
        {numbers(3000)} INSERT INTO t SELECT 45395787, 63620000 + i FROM n; DELETE FROM t WHERE rowid % 3 = 0""")
    save("github-pat", "appended.db", load("clean", "sales.db") + TOKEN.encode())


def pdfs():
    def document(verdict, name, draw, **options):
        canvas = Canvas(path(verdict, name + ".pdf"), **options)
        canvas.drawString(72, 720, "Quarterly report")
        draw(canvas)
        canvas.save()

    def changed(verdict, name, change, source=("clean", "report.pdf")):
        writer = pypdf.PdfWriter(clone_from=path(*source))
        change(writer)
        writer.write(path(verdict, name + ".pdf"))

    def form_object(canvas):
        canvas.beginForm("f")
        canvas.drawString(72, 600, CARD)
        canvas.endForm()
        canvas.doForm("f")

    def groups(canvas):
        for i in range(4):
            canvas.drawString(72 + 31 * i, 600, CARD[4 * i : 4 * i + 4])

    document("clean", "report", lambda c: c.drawString(72, 600, "Sales rose by 4%"))
    document("card", "second-page", lambda c: (c.showPage(), c.drawString(72, 600, "Card " + CARD)))
    document("card", "groups", groups)
    document("card", "form-object", form_object)
    document("card", "off-the-page", lambda c: c.drawString(-900, -900, CARD))
    document("card", "note", lambda c: c.textAnnotation("für (" + CARD + ") €—✓", (0, 0, 9, 9)))
    document("password", "field", lambda c: c.acroForm.textfield(name="password", value=PASSWORD))
    document("image", "picture", lambda c: c.drawImage(ImageReader(io.BytesIO(png())), 0, 0))
    document("encrypted", "locked", lambda c: None, encrypt="open sesame")
    changed("card", "attachment", lambda w: w.add_attachment("a.parquet", load("card", "text.parquet")))
    changed("github-pat", "metadata", lambda w: (w.add_metadata({"/Source": "✓ " + TOKEN}), w.encrypt("", "owner")))
    changed("github-pat", "bookmark", lambda w: (w.add_outline_item(title=TOKEN, page_number=0), w.encrypt("", "owner")))
    changed("card", "no-password", lambda w: w.encrypt("", "owner"), ("card", "groups.pdf"))
    for font_type in (3, 42):
        for verdict, title in (("card", "Paid by " + CARD), ("clean", "Sales")):
            figure = Figure()
            figure.subplots().set_title(title)
            with matplotlib.rc_context({"pdf.fonttype": font_type}):
                figure.savefig(path(verdict, f"chart-{font_type}.pdf"))


def compressions():
    def run(command, content):
        return subprocess.run(command.split(), input=content, capture_output=True, check=True).stdout

    def zipped(content, method=zipfile.ZIP_DEFLATED):
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w", method) as archive:
            archive.writestr("a", content)
        return out.getvalue()

    clean, leak = b"a line of text\n" * 100, b"a line of text\n" * 100 + CARD.encode()
    for command in ("xz", "xz -9 -T2", "xz --format=lzma", "zstd", "zstd --long=27", "pzstd", "lz4", "lz4 -l", "lz4 -BD"):
        save("clean", command, run(command, clean))
        save("card", command, run(command, leak))
    for command in ("xz", "zstd", "lz4"):
        save("card", "two " + command, run(command, clean) + run(command, leak))
        save("corrupt", "cut " + command, run(command, clean)[:-9])
        save("corrupt", "text after " + command, run(command, clean) + b"and some more bytes")
    save("compression", "xz filter", run("xz --x86 --lzma2", leak))
    save("card", "zlib", zlib.compress(leak))
    save("card", "bzip2.zip", zipped(leak, zipfile.ZIP_BZIP2))
    save("compression", "lzma.zip", zipped(leak, zipfile.ZIP_LZMA))

    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:xz") as archive:
        for name in ("sales.parquet", "sales.db", "report.pdf"):
            archive.add(path("clean", name), name)
        archive.add(path("card", "float.xlsx"), "last.xlsx")
    save("card", "data.tar.xz", out.getvalue())

    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", leak)
    out.seek(0)
    zipapp.create_archive(out, path("card", "app.pyz"), interpreter="python3")

    nested = TOKEN.encode() + b"\n" * 100
    for depth in range(1, 10):
        nested = zipped(nested)
        if depth >= 8:
            save("github-pat" if depth == 8 else "limit", f"{depth}.zip", nested)
    for name in ("sales.parquet", "sales.feather", "sales.arrows", "sales.db", "sales.xlsx", "report.pdf"):
        whole = load("clean", name)
        save("corrupt", name, whole[: len(whole) // 2])


def uploads():
    def form(content):
        return urllib3.encode_multipart_formdata({"purpose": "test", "file": ("a", content)}, "a-boundary")[0]

    save("card", "form with a table", form(load("card", "float.parquet")))
    save("card", "form with a PDF", form(load("card", "groups.pdf")))
    save("clean", "form with a PDF", form(load("clean", "report.pdf")))
    save("image", "form with an image", form(png()))
    save("corrupt", "form cut short", form(gzip.compress(b"text"))[:-20])


tables()
sheets()
databases()
pdfs()
compressions()
uploads()
