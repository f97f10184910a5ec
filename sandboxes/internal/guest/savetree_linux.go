package guest

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

const (
	// stampAge is how old a stamp must be to be trusted. A write sets it when it begins, from a coarse clock.
	stampAge = 2 * time.Second
	// recheckBytes is how much of the files that look unchanged each save reads all the same. A block counts
	// as at least leastWeight, for the cost of opening its file.
	recheckBytes, leastWeight = 32 << 20, 16 << 10
	// maxWalks bounds the walks of one save.
	maxWalks = 3
	// timeSlice is how long a save in the background keeps the agent's one thread from other operations.
	timeSlice = 2 * time.Millisecond
)

// A walker makes one save of a tree.
type walker struct {
	*tracker
	wire.SaveTree
	op     *operation
	layer  *layer
	out    *bufio.Writer
	buf    []byte
	mapped map[uint64]bool
	rested time.Time

	// These start again with each walk. weight is the place that the walk has reached, for the recheck.
	nodes        []byte
	left, weight int64
	linked       map[fileID]place
	// top is the folder of the listing that the walk is in.
	top string
}

func (a *agent) saveTree(op *operation, request wire.SaveTree, result *wire.Result) error {
	t := &a.tracker
	if request.Volume != "" {
		if t = volumeAt(request.Volume); t == nil {
			return errBadPath
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.files == nil {
		t.reset()
	}
	commands, quiet := a.commands.Load(), a.quiet()
	t.keep(request.Since.Layers)
	w := &walker{
		tracker: t, SaveTree: request, op: op, layer: &layer{kept: true}, buf: make([]byte, wire.BlockSize), mapped: mappedInodes(),
		out: bufio.NewWriterSize(recordWriter{op, wire.KindData}, wire.MaxChunk), rested: time.Now(),
	}
	t.layers[request.Layer] = w.layer
	if err := w.all(quiet); err != nil {
		return err
	}
	t.prune()
	if err := w.sendListing(); err != nil {
		return err
	}

	if !t.quiet || commands != t.commands {
		t.unchecked = w.weight
	}
	t.commands, t.quiet = commands, quiet
	t.unchecked -= recheckBytes
	t.cursor += recheckBytes
	if t.cursor >= w.weight {
		t.unchecked += t.cursor - w.weight // That part of the recheck lay past the last file.
		t.cursor = 0
	}
	if request.Thorough {
		t.unchecked = 0
	}
	result.Idle = quiet && t.unchecked <= 0
	for i, name := range request.Since.Layers {
		if l := t.layers[name]; l != nil {
			result.Keep |= 1 << i
			result.Idle = result.Idle && !l.wasteful()
		}
	}
	return nil
}

// quiet reports that no operation and no program can change a file.
func (a *agent) quiet() bool { return a.changing.Load() == 0 && a.idle() }

// all lists the folders at the top, and sends the blocks that are new. What a program moves from ahead of the walk to
// behind it is missed, so a walk that finds a file gone is repeated.
func (w *walker) all(quiet bool) error {
	for walks := 1; ; walks++ {
		w.walk++
		w.nodes, w.left, w.weight = w.nodes[:0], w.MaxBytes, 0
		w.linked = map[fileID]place{}
		tops := savedTops()
		if w.Volume != "" {
			tops = []string{w.Volume}
		}
		for _, name := range tops {
			top, err := openSaved(name)
			if err != nil {
				return err
			}
			w.top = name
			if w.Volume != "" {
				name = wire.VolumeTop
			}
			if err := w.folder(top, wire.Node{Name: name, Mode: unix.S_IFDIR}, ""); err != nil {
				return err
			}
		}
		if quiet || walks == maxWalks || w.layer.size > w.MaxBytes/2 || !w.missedFiles() {
			return w.out.Flush()
		}
	}
}

func (w *walker) missedFiles() bool {
	for _, f := range w.files {
		if f.walk == w.walk-1 {
			return true
		}
	}
	return false
}

func (w *walker) sendListing() error {
	digest := sha256.Sum256(w.nodes)
	if digest == w.digest && w.listing == w.Since.Listing {
		return nil
	}
	w.listing, w.digest = w.Listing, digest
	_, err := recordWriter{w.op, wire.KindListing}.Write(w.nodes)
	return err
}

// giveWay lets other operations run now and then. It fails once the host has stopped listening.
func (w *walker) giveWay() error {
	if !w.Thorough && time.Since(w.rested) > timeSlice {
		time.Sleep(timeSlice / 20) // Unlike a yield, this has the runtime poll for input.
		w.rested = time.Now()
	}
	select {
	case <-w.op.Interrupted():
		return io.ErrClosedPipe
	default:
		return nil
	}
}

// folder lists a folder and all that it holds, and closes it.
func (w *walker) folder(dir *inode, self wire.Node, prefix string) error {
	defer dir.close()
	w.nodes = self.Append(w.nodes)
	return eachSaved(dir, w.top, prefix, func(name string, stat *unix.Stat_t) error {
		full := path.Join(prefix, name)
		if len(full) >= unix.PathMax {
			return nil // no program could open it by that name either
		}
		if isVolume(dir, w.top, full, stat) {
			return nil
		}
		node := wire.Node{Depth: self.Depth + 1, Name: name, Mode: stat.Mode, Modified: stat.Mtim.Nano()}
		if w.Volume == "" { // A volume has no owners, since it goes to sandboxes that have no root.
			describeOwner(&node, stat)
		}
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			below, err := existing(dir, name)
			if err != nil {
				return err
			}
			node.Opaque = w.top == wire.RootDir && changedRoot.Opaque(below.fd)
			return w.folder(below, node, full)
		case unix.S_IFREG:
			if err := w.file(dir, &node, stat, full); err != nil {
				return err
			}
		case unix.S_IFLNK:
			n, err := unix.Readlinkat(dir.fd, name, w.buf)
			if err != nil {
				return errBadPath
			}
			node.Target = string(w.buf[:n])
		default:
			if !isRemoval(w.top, stat.Mode) {
				return nil // a pipe or socket is of no use without its process
			}
		}
		w.nodes = node.Append(w.nodes)
		return w.giveWay()
	})
}

// file fills in the node of a regular file. It opens the file only if there is a block to read.
func (w *walker) file(dir *inode, node *wire.Node, stat *unix.Stat_t, full string) error {
	if first, ok := w.linked[idOf(stat)]; ok && stat.Nlink > 1 {
		node.Target = first.from(w.top)
		return nil
	}
	known := w.trusted(stat)
	if known == nil || !w.allStored(known, stat.Size) {
		f, err := dir.open(node.Name, unix.S_IFREG)
		if err != nil {
			return err
		}
		defer f.close()
		stat = &f.stat // It may have been replaced just now.
		if known, err = w.read(f, node); err != nil {
			return err
		}
	} else {
		node.Size = stat.Size
	}
	// Holes count, as they do in an archive.
	w.left -= node.Size
	if w.left < 0 {
		return unix.ENOSPC
	}
	known.walk = w.walk
	for _, hash := range known.blocks {
		w.blocks[hash].walk = w.walk
	}
	if stat.Nlink > 1 {
		w.linked[idOf(stat)] = place{w.top, full}
	}
	w.weight += max(node.Size, leastWeight)
	node.Mode, node.Modified, node.Blocks = stat.Mode, stat.Mtim.Nano(), known.blocks
	return nil
}

// trusted returns what is known of a file, unless it may have changed.
func (w *walker) trusted(stat *unix.Stat_t) *tracked {
	known := w.files[idOf(stat)]
	if known == nil || known.stamp != stampOf(stat) || w.Thorough || w.mapped[stat.Ino] {
		return nil
	}
	return known
}

func (w *walker) allStored(known *tracked, size int64) bool {
	for i := range wire.Blocks(size) {
		if !w.maySkip(known, i) {
			return false
		}
	}
	return true
}

// maySkip reports whether a block of a trusted file is stored, and is not due for its recheck.
func (w *walker) maySkip(known *tracked, i int64) bool {
	at := w.weight + i*wire.BlockSize
	return w.stored(known.blocks[i]) && (at < w.cursor || at >= w.cursor+recheckBytes)
}

func (w *walker) stored(hash wire.Hash) bool {
	b := w.blocks[hash]
	return b != nil && b.layer.kept
}

// read hashes the blocks of a file that it may not skip, and sends those that are new. It sets the node's size.
func (w *walker) read(f *inode, node *wire.Node) (*tracked, error) {
	if f.stat.Size > w.left {
		return nil, unix.ENOSPC
	}
	known, now := w.trusted(&f.stat), new(tracked)
	if time.Since(time.Unix(f.stat.Ctim.Unix())) > stampAge && !w.mapped[f.stat.Ino] {
		now.stamp = stampOf(&f.stat)
	}
	for i := range wire.Blocks(f.stat.Size) {
		content := w.buf[:min(f.stat.Size-node.Size, wire.BlockSize)]
		if known != nil && w.maySkip(known, i) {
			now.blocks = append(now.blocks, known.blocks[i])
			node.Size += int64(len(content))
			continue
		}
		n, err := f.ReadAt(content, node.Size)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if n > 0 {
			hash := sha256.Sum256(content[:n])
			if err := errors.Join(w.send(hash, content[:n]), w.giveWay()); err != nil {
				return nil, err
			}
			now.blocks = append(now.blocks, hash)
			node.Size += int64(n)
		}
		if n < len(content) { // It has been cut short.
			now.stamp = stamp{}
			break
		}
	}
	w.files[idOf(&f.stat)] = now
	return now, nil
}

func (w *walker) send(hash wire.Hash, content []byte) error {
	if w.stored(hash) {
		return nil
	}
	w.blocks[hash] = &block{layer: w.layer, size: len(content)}
	w.layer.size += int64(len(content))
	_, _ = w.out.Write(binary.BigEndian.AppendUint32(hash[:], uint32(len(content)))) // the next write has the same error
	_, err := w.out.Write(content)
	return err
}

// ReadAt reads a regular file.
func (in *inode) ReadAt(p []byte, offset int64) (total int, err error) {
	for total < len(p) {
		n, err := unix.Pread(in.fd, p[total:], offset+int64(total))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return total, err
		case n == 0:
			return total, io.EOF
		default:
			total += n
		}
	}
	return total, nil
}

// A recordWriter sends bytes as whole records of one kind.
type recordWriter struct {
	to   io.Writer
	kind wire.Kind
}

func (r recordWriter) Write(p []byte) (written int, err error) {
	var record []byte
	for written < len(p) && err == nil {
		chunk := p[written:min(written+wire.MaxChunk, len(p))]
		record = wire.Append(record[:0], r.kind, chunk)
		if _, err = r.to.Write(record); err == nil {
			written += len(chunk)
		}
	}
	return written, err
}
