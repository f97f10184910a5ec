package database

import (
	"fmt"
	"iter"

	"github.com/ncruces/go-sqlite3"
)

// A Row is the current row of a query.
type Row = *sqlite3.Stmt

// A Conn runs the statements of one transaction. Once one has failed the rest do nothing, and the transaction
// returns that error.
type Conn struct {
	conn     *sqlite3.Conn
	prepared map[string]*sqlite3.Stmt
	err      error
}

// Fail makes the transaction fail, unless err is nil.
func (c *Conn) Fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// Do runs a statement that returns no rows.
func (c *Conn) Do(sql string, args ...any) {
	if stmt := c.bind(sql, args); stmt != nil {
		c.Fail(stmt.Exec())
	}
}

// Rows runs a query. The loop may run other queries, but not this one.
func (c *Conn) Rows(sql string, args ...any) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		stmt := c.bind(sql, args)
		if stmt == nil {
			return
		}
		for more := true; more && stmt.Step(); {
			more = yield(stmt)
		}
		c.Fail(stmt.Err())
		c.Fail(stmt.Reset())
	}
}

// Int returns the first value of a query, or zero if there is none.
func (c *Conn) Int(sql string, args ...any) int64 {
	for row := range c.Rows(sql, args...) {
		return row.ColumnInt64(0)
	}
	return 0
}

func (c *Conn) bind(sql string, args []any) *sqlite3.Stmt {
	stmt := c.prepared[sql]
	if c.err == nil && stmt == nil {
		if stmt, _, c.err = c.conn.PrepareFlags(sql, sqlite3.PREPARE_PERSISTENT); c.err == nil {
			c.prepared[sql] = stmt
		}
	}
	for i := 0; i < len(args) && c.err == nil; i++ {
		switch arg := args[i].(type) {
		case int:
			c.err = stmt.BindInt(i+1, arg)
		case int64:
			c.err = stmt.BindInt64(i+1, arg)
		case uint64:
			c.err = stmt.BindInt64(i+1, int64(arg))
		case float64:
			c.err = stmt.BindFloat(i+1, arg)
		case bool:
			c.err = stmt.BindBool(i+1, arg)
		case string:
			c.err = stmt.BindText(i+1, arg)
		case []byte:
			c.err = stmt.BindBlob(i+1, arg)
		default:
			c.err = fmt.Errorf("argument %d of %q has a type that cannot be stored", i+1, sql)
		}
	}
	if c.err != nil {
		return nil
	}
	return stmt
}

func (c *Conn) transact(begin string, work func(*Conn)) {
	c.Do(begin)
	work(c)
	c.Do("COMMIT")
	if !c.conn.GetAutocommit() {
		c.Fail(c.conn.Exec("ROLLBACK"))
	}
}

func (c *Conn) use(work func(*Conn)) (err error) {
	defer func() {
		// The driver panics when SQLite runs out of memory, and on some damage. Neither may end the server.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	c.err = nil
	work(c)
	return classify(c.err)
}

func (c *Conn) close() {
	_ = c.use(func(c *Conn) { // All that matters has been committed.
		for _, stmt := range c.prepared {
			c.Fail(stmt.Close())
		}
		c.Fail(c.conn.Close())
	})
}
