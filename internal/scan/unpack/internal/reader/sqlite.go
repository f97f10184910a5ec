package reader

import (
	"cmp"
	"errors"
	"io"
	"strings"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/util/ioutil"
	"github.com/ncruces/go-sqlite3/vfs/readervfs"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
)

// A sqlTable is a table that is stored in a database.
type sqlTable struct {
	name    string
	columns []string
	// types holds the declared type of each column, in upper case.
	types []string
	csv   *table
}

func readSQLite(out *output, file *io.SectionReader) error {
	tables, err := readLiveRows(out, file)
	if errors.Is(err, sqlite3.NOMEM) || errors.Is(err, sqlite3.TOOBIG) {
		err = format.ReasonLimit
	}
	if err != nil {
		return err
	}
	return readFreeSpace(out, file, tables)
}

func readLiveRows(out *output, file *io.SectionReader) (tables []*sqlTable, err error) {
	readervfs.Create("file", ioutil.NewSizeReaderAt(file))
	defer readervfs.Delete("file")
	db, err := sqlite3.OpenFlags("file:file?vfs=reader&immutable=1", sqlite3.OPEN_READONLY|sqlite3.OPEN_URI)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if err := cmp.Or(db.AnyCollationNeeded(), db.Exec("PRAGMA trusted_schema = off; PRAGMA temp_store = memory")); err != nil {
		return nil, err
	}
	// A view or a virtual table stores nothing: its rows are in other tables.
	err = query(db, "SELECT name, sql, type = 'table' AND rootpage > 0 FROM sqlite_schema", func(row *sqlite3.Stmt) {
		out.line("schema", row.ColumnText(1))
		if row.ColumnBool(2) {
			tables = append(tables, &sqlTable{name: row.ColumnText(0)})
		}
	})
	for _, t := range tables {
		err = cmp.Or(err, t.read(out, db))
	}
	return tables, err
}

func (t *sqlTable) read(out *output, db *sqlite3.Conn) error {
	const computedWhenRead = 2
	name := sqlite3.QuoteIdentifier(t.name)
	var quoted []string
	err := query(db, "PRAGMA table_xinfo("+name+")", func(row *sqlite3.Stmt) {
		if row.ColumnInt(6) != computedWhenRead {
			t.columns = append(t.columns, row.ColumnText(1))
			t.types = append(t.types, strings.ToUpper(row.ColumnText(2)))
			quoted = append(quoted, sqlite3.QuoteIdentifier(row.ColumnText(1)))
		}
	})
	if err != nil {
		return err
	}
	t.csv = out.table(t.name, t.columns)
	cells := make([]string, len(t.columns))
	return query(db, "SELECT "+strings.Join(quoted, ",")+" FROM "+name+" NOT INDEXED", func(row *sqlite3.Stmt) {
		for i := range cells {
			switch row.ColumnType(i) {
			case sqlite3.FLOAT:
				cells[i] = formatFloat(row.ColumnFloat(i), 64)
			case sqlite3.BLOB:
				cells[i] = out.cell(t.name, row.ColumnRawBlob(i))
			default:
				cells[i] = out.cell(t.name, row.ColumnRawText(i))
			}
		}
		t.csv.row(cells)
	})
}

func query(db *sqlite3.Conn, sql string, each func(*sqlite3.Stmt)) error {
	statement, _, err := db.Prepare(sql)
	if err != nil {
		return err
	}
	defer statement.Close()
	for statement.Step() {
		each(statement)
	}
	return statement.Err()
}
