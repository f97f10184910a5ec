package guest

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// archived lists the folders of an archive, in order. It is not a tar file,
// because archive/tar imports os/user.
//
// That import would stop the agent being a static program. Entries are named one path element at a time, so
// the agent never resolves a path that a running program could turn into a link.
var archived = []string{wire.WorkDir, wire.HomeDir}

// A packer writes one folder of an archive. The writer remembers its first
// error, and returns it from every later call.
type packer struct {
	to   *bufio.Writer
	buf  []byte
	left int64
	// linked holds the first path of each file that has several.
	linked map[uint64]string
	// top is the folder that is being written.
	top string
}

func (a *agent) save(op *operation, request wire.Save) error {
	p := &packer{to: bufio.NewWriterSize(op.Stream, wire.MaxReply), buf: make([]byte, wire.MaxChunk), left: request.MaxBytes}
	tops := archived
	if request.Root {
		tops = []string{wire.RootDir}
	}
	for _, name := range tops {
		top, err := openSaved(name)
		if err == nil {
			p.top, p.linked = name, map[uint64]string{}
			err = p.folder(top, "")
		}
		if err != nil {
			return errors.Join(err, p.to.Flush()) // the result must not follow half a record
		}
	}
	return p.to.Flush()
}

func (p *packer) record(kind wire.Kind, payload []byte) error {
	_, err := p.to.Write(wire.Append(p.to.AvailableBuffer(), kind, payload))
	return err
}

func (p *packer) begin(name string, stat *unix.Stat_t, entry wire.Entry) error {
	entry.Name, entry.Mode, entry.Modified = []byte(name), stat.Mode, stat.Mtim.Nano()
	_, err := p.to.Write(wire.Encode(wire.KindEntry, entry))
	return err
}

// folder writes a folder's entries and its end, and closes it.
func (p *packer) folder(dir *inode, prefix string) error {
	defer dir.close()
	err := eachSaved(dir, p.top, prefix, func(name string, stat *unix.Stat_t) error {
		full := path.Join(prefix, name)
		if len(full) >= unix.PathMax {
			return nil // no program could open it by that name either
		}
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			below, err := existing(dir, name)
			if err != nil {
				return err
			}
			entry := wire.Entry{Opaque: p.top == wire.RootDir && changedRoot.Opaque(below.fd)}
			return errors.Join(p.begin(name, &below.stat, entry), p.folder(below, full))
		case unix.S_IFREG:
			return p.file(dir, name, full)
		case unix.S_IFLNK:
			n, err := unix.Readlinkat(dir.fd, name, p.buf)
			if err != nil {
				return errBadPath
			}
			return p.begin(name, stat, wire.Entry{Target: p.buf[:n]})
		}
		if isRemoval(p.top, stat.Mode) {
			return p.begin(name, stat, wire.Entry{})
		}
		return nil // a pipe or socket is of no use without its process
	})
	if err != nil {
		return err
	}
	return p.record(wire.KindEnd, nil)
}

func (p *packer) file(dir *inode, name, full string) error {
	f, err := dir.open(name, unix.S_IFREG)
	if err != nil {
		return err
	}
	defer f.close()
	if f.stat.Nlink > 1 {
		if first, ok := p.linked[f.stat.Ino]; ok {
			return p.begin(name, &f.stat, wire.Entry{Target: []byte(first)})
		}
		p.linked[f.stat.Ino] = full
	}
	// Holes count: they would be filled when the file is restored.
	p.left -= f.stat.Size
	if p.left < 0 {
		return unix.ENOSPC
	}
	err = p.begin(name, &f.stat, wire.Entry{Size: f.stat.Size})
	for content := io.LimitReader(f, f.stat.Size); err == nil; {
		var n int
		if n, err = content.Read(p.buf); n > 0 {
			err = p.record(wire.KindData, p.buf[:n])
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	return p.record(wire.KindEnd, nil)
}

// An unpacker reads one folder of an archive, which an earlier sandbox wrote and
// may have forged.
type unpacker struct {
	*agent
	records *wire.Reader
	top     string
}

func (a *agent) restore(op *operation) error {
	a.discard() // an interpreter looks for the user's packages as it starts
	for _, name := range archived {
		top, err := openTop(name)
		if err != nil {
			return err
		}
		err = unpacker{a, &op.records, name}.folder(top, 0)
		top.close()
		if err != nil {
			return err
		}
	}
	return nil
}

func (u unpacker) folder(dir *inode, depth int) error {
	for {
		kind, payload, err := u.records.Next()
		if err == nil && kind == wire.KindEnd {
			return nil
		}
		var entry wire.Entry
		if err != nil || kind != wire.KindEntry || wire.Decode(payload, &entry) != nil ||
			badName(string(entry.Name)) || depth > unix.PathMax/2 {
			return wire.ErrMalformed
		}
		if err := u.entry(dir, entry, depth); err != nil {
			return err
		}
		if err := setModified(dir, string(entry.Name), entry.Modified); err != nil {
			return err
		}
	}
}

func (u unpacker) entry(dir *inode, entry wire.Entry, depth int) error {
	name := string(entry.Name)
	switch kind := entry.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		below, err := u.mkdir(dir, name)
		if err != nil {
			return err
		}
		defer below.close()
		return errors.Join(u.folder(below, depth+1), unix.Fchmod(below.fd, entry.Mode&permissions))
	case kind == unix.S_IFLNK:
		return u.symlink(dir, name, string(entry.Target))
	case kind != unix.S_IFREG:
		return wire.ErrMalformed
	case entry.Target != nil:
		return hardLink(dir, name, u.top, string(entry.Target))
	}
	return u.createIn(dir, name, entry.Mode, u.content)
}

func (u unpacker) content(f *os.File) error {
	for {
		kind, chunk, err := u.records.Next()
		if err != nil || kind != wire.KindData && kind != wire.KindEnd {
			return wire.ErrMalformed
		} else if kind == wire.KindEnd {
			return nil
		}
		if _, err := f.Write(chunk); err != nil {
			return err
		}
	}
}
