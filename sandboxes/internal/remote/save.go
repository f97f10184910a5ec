package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/internal/wire"
)

// saveHeader begins saved files. The rest is the agent's archive, which the
// host never unpacks: only the next sandbox does.
const saveHeader = "sluice files 1\n"

var errNotSaved = fmt.Errorf("%w: the saved files are cut short, damaged, or from a newer release", fs.ErrInvalid)

// Save implements [sandboxes.Saver].
func (s *Sandbox) Save(ctx context.Context, to io.Writer) error {
	disk := int64(s.limits.DiskMB) << 20
	tooLarge := s.tooLarge()
	out := bufio.NewWriterSize(to, 2*wire.MaxReply)
	_, _ = out.WriteString(saveHeader) // fits the buffer
	return s.call(ctx, wire.Encode(wire.KindSave, wire.Save{MaxBytes: disk}), func(r *reply) error {
		room := disk + disk/4 + 1<<20 // names take some too
		var record []byte
		result, err := r.until(func(kind wire.Kind, payload []byte) error {
			if kind != wire.KindEntry && kind != wire.KindData && kind != wire.KindEnd {
				return lost(wire.ErrMalformed)
			}
			record = wire.Append(record[:0], kind, payload)
			room -= int64(len(record))
			if room < 0 {
				return tooLarge
			}
			_, err := out.Write(record)
			return err
		})
		switch {
		case err != nil:
			return err
		case result.Fault == wire.FaultDiskFull:
			return tooLarge
		case result.Fault != 0:
			return faultError(result.Fault)
		}
		return out.Flush()
	})
}

func (s *Sandbox) tooLarge() error {
	return fmt.Errorf("%w: the files are larger than the disk limit of %d MB, counting the holes in sparse ones",
		sandboxes.ErrDiskFull, s.limits.DiskMB)
}

// Restore implements [sandboxes.Saver].
func (s *Sandbox) Restore(ctx context.Context, from io.Reader) error {
	header := make([]byte, len(saveHeader))
	if _, err := io.ReadFull(from, header); err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	} else if string(header) != saveHeader {
		return errNotSaved
	}
	return s.call(ctx, wire.Encode(wire.KindRestore, struct{}{}), func(r *reply) error {
		// If a write fails the agent has given up, and its result says why.
		if readErr, _ := feed(from, r.Write); readErr != nil {
			return readErr
		}
		return r.restored()
	})
}

// restored ends what is sent to a restore, and returns its outcome.
func (r *reply) restored() error {
	_ = r.CloseWrite()
	result, err := r.result()
	if err != nil || result.Fault == 0 {
		return err
	} else if result.Fault == wire.FaultDiskFull {
		return sandboxes.ErrDiskFull
	}
	return errNotSaved
}
