// Package database is an SQLite file with one writer and a few readers, none of which waits for another.
package database

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"time"

	"github.com/ncruces/go-sqlite3"
)

var (
	// ErrDamaged means that the file is of no more use, and should be removed.
	ErrDamaged = errors.New("the file cannot be used")
	// ErrClosed means that [DB.Close] has been called.
	ErrClosed = errors.New("the database is closed")
)

const (
	readers = 3
	// The caches are in KiB. They are all the memory that grows with use, since the file is not mapped.
	writerCache = 8 << 10
	readerCache = 1 << 10
)

// A DB is safe for concurrent use.
type DB struct {
	// These hold the idle connections. In memory they are one channel, with one connection.
	writer, readers, peeker chan *Conn
	// opened counts the connections of each channel.
	opened map[chan *Conn]int
	closed chan struct{}
}

// Open opens or creates a file, or with an empty path a database in memory. A file that was made with another
// schema counts as damaged.
func Open(path, schema string) (*DB, error) {
	db := &DB{writer: make(chan *Conn, 1), opened: map[chan *Conn]int{}, closed: make(chan struct{})}
	db.readers, db.peeker = db.writer, db.writer
	err := db.fill(db.writer, path, writerCache)
	if err == nil {
		err = db.with(context.Background(), db.writer, func(c *Conn) { c.setUp(schema, path != "") })
	}
	if err == nil && path != "" {
		db.readers, db.peeker = make(chan *Conn, readers), make(chan *Conn, 1)
		err = errors.Join(db.fill(db.readers, path, readerCache), db.fill(db.peeker, path, readerCache))
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func (db *DB) fill(idle chan *Conn, path string, cache int) error {
	for range cap(idle) {
		c, err := connect(path, cache)
		if err != nil {
			return err
		}
		idle <- c
		db.opened[idle]++
	}
	return nil
}

func connect(path string, cache int) (*Conn, error) {
	if path == "" {
		path = ":memory:"
	} else if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_ = file.Close() // It only sets the mode, which SQLite copies to the files that it adds.
	}
	conn, err := sqlite3.OpenFlags(path, sqlite3.OPEN_READWRITE|sqlite3.OPEN_CREATE)
	if err != nil {
		return nil, classify(err)
	}
	const settings = `PRAGMA cache_size = -%d; PRAGMA synchronous = normal; PRAGMA secure_delete = fast;
		PRAGMA temp_store = memory; PRAGMA journal_size_limit = 16000000`
	if err := errors.Join(conn.BusyTimeout(5*time.Second), conn.Exec(fmt.Sprintf(settings, cache))); err != nil {
		return nil, errors.Join(classify(err), conn.Close())
	}
	return &Conn{conn: conn, prepared: map[string]*sqlite3.Stmt{}}, nil
}

func (c *Conn) setUp(schema string, onDisk bool) {
	version := int64(crc32.ChecksumIEEE([]byte(schema))>>1 | 1)
	switch found := c.Int("PRAGMA user_version"); {
	case c.err != nil || found == version:
		return
	case found != 0 || c.Int("SELECT count(*) FROM sqlite_schema") != 0:
		c.Fail(fmt.Errorf("%w: another release of Sluice made it", ErrDamaged))
		return
	}
	if onDisk {
		// Without checksums, a changed byte inside a row would be a wrong answer and no error.
		c.Fail(c.conn.EnableChecksums("main"))
		c.Fail(c.conn.Exec("PRAGMA journal_mode = wal"))
	}
	if c.err == nil {
		c.Fail(c.conn.Exec(fmt.Sprintf("BEGIN; %s; PRAGMA user_version = %d; COMMIT", schema, version)))
	}
}

// Close waits for the reads and writes that are under way.
func (db *DB) Close() {
	close(db.closed)
	// The last to close empties the write-ahead log. That must be the writer: with checksums on, the driver panics in
	// a connection that has not seen the newest transaction.
	for _, idle := range []chan *Conn{db.readers, db.peeker, db.writer} {
		for ; db.opened[idle] > 0; db.opened[idle]-- {
			(<-idle).close()
		}
	}
}

// Remove removes a database that is closed.
func Remove(path string) error {
	for _, suffix := range []string{"-wal", "-shm", "-journal", ""} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// Read calls read in a transaction, and returns the first error of its statements.
func (db *DB) Read(ctx context.Context, read func(*Conn)) error {
	return db.with(ctx, db.readers, func(c *Conn) { c.transact("BEGIN", read) })
}

// Peek is [DB.Read] for a short read that must not queue behind long ones.
func (db *DB) Peek(ctx context.Context, read func(*Conn)) error {
	return db.with(ctx, db.peeker, func(c *Conn) { c.transact("BEGIN", read) })
}

// Write calls write in a transaction, which is undone if a statement fails. A power cut can lose the newest
// transactions, but never part of one.
func (db *DB) Write(ctx context.Context, write func(*Conn)) error {
	return db.with(ctx, db.writer, func(c *Conn) { c.transact("BEGIN IMMEDIATE", write) })
}

// Flush moves the write-ahead log into the file and empties it, so that no earlier version of a row stays there.
func (db *DB) Flush(ctx context.Context) error {
	return db.with(ctx, db.writer, func(c *Conn) {
		_, _, err := c.conn.WALCheckpoint("main", sqlite3.CHECKPOINT_TRUNCATE)
		c.Fail(err)
	})
}

func (db *DB) with(ctx context.Context, idle chan *Conn, work func(*Conn)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case c := <-idle:
		defer func() { idle <- c }()
		return c.use(work)
	case <-db.closed:
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func classify(err error) error {
	if errors.Is(err, sqlite3.IOERR_DATA) {
		return fmt.Errorf("%w: a page does not match its checksum", ErrDamaged)
	}
	for _, damage := range []error{sqlite3.CORRUPT, sqlite3.NOTADB, sqlite3.IOERR_SHORT_READ, sqlite3.ERROR} {
		if errors.Is(err, damage) {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
	}
	return err
}

// Full reports whether an error says that the disk is full.
func Full(err error) bool { return errors.Is(err, sqlite3.FULL) }
