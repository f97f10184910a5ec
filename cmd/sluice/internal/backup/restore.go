package backup

import (
	"archive/zip"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// An Archive is a backup whose checksums are all right.
type Archive struct {
	Manifest
	file  *os.File
	files *zip.Reader
}

// Open reads a backup through, so that a damaged one is refused before anything is restored.
func Open(path string, keys Keys) (*Archive, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	a := &Archive{file: file}
	if a.files, err = openZip(file, keys); err != nil {
		a.Close()
		return nil, err
	}
	err = a.read(manifestName, func(r io.Reader) error { return json.NewDecoder(io.LimitReader(r, 16<<20)).Decode(&a.Manifest) })
	switch {
	case err != nil:
	case a.Format > pipeline.Format:
		err = fmt.Errorf("it has format %d, and this Sluice reads up to %d: upgrade it", a.Format, pipeline.Format)
	case !slices.ContainsFunc(a.Streams, lastToRestore):
		err = errors.New("streams are missing from it")
	}
	for _, stream := range a.Streams {
		if err == nil {
			err = a.read(stream.Config.Name, func(r io.Reader) error { _, err := io.Copy(io.Discard, r); return err })
		}
	}
	if err != nil {
		a.Close()
		return nil, fmt.Errorf("%s cannot be restored: %w", path, err)
	}
	return a, nil
}

func openZip(file *os.File, keys Keys) (*zip.Reader, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	content, size, err := keys.decrypt(file.Name(), file, info.Size())
	if err != nil {
		return nil, err
	}
	files, err := zip.NewReader(content, size)
	if errors.Is(err, zip.ErrFormat) {
		return nil, fmt.Errorf("%s is not a backup, or was cut short", file.Name())
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be restored: %w", file.Name(), err)
	}
	return files, nil
}

// Close closes the file.
func (a *Archive) Close() { _ = a.file.Close() }

func (a *Archive) read(name string, use func(io.Reader) error) error {
	file, err := a.files.Open(name)
	if err == nil {
		err = errors.Join(use(bufio.NewReaderSize(file, store.ChunkSize)), file.Close())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// lastToRestore is the bucket without which dispatch does not start, so nothing runs from half a restore.
func lastToRestore(stream Stream) bool { return stream.Config.Name == "KV_"+store.KeyBucket }

// restoredKey marks a stream with the backup that it came from.
const restoredKey = "sluice_restored"

// Restore makes the streams, and returns how many unfinished executions it ended as
// interrupted: any of them may have run after the backup was taken. The connections are
// those of the backup and admission roles. After a failure it can be called again.
func (a *Archive) Restore(ctx context.Context, copier, admission *nats.Conn, layout store.Layout) (interrupted int, err error) {
	js, err := store.JetStream(admission)
	if err != nil {
		return 0, err
	}
	mark := a.Time.Format(time.RFC3339Nano)
	var missing []Stream
	for _, stream := range a.Streams {
		switch have, err := js.Stream(ctx, stream.Config.Name); {
		case errors.Is(err, jetstream.ErrStreamNotFound):
			stream.Config.Replicas = layout.Copies(copier)
			stream.Config.Metadata = marked(stream.Config.Metadata, mark)
			missing = append(missing, stream)
		case err != nil:
			return 0, err
		case lastToRestore(stream) || have.CachedInfo().Config.Metadata[restoredKey] != mark:
			return 0, fmt.Errorf("stream %s is there already, and a restore replaces nothing: "+
				"use a new data folder, or new nodes on which no stage has run", stream.Config.Name)
		}
	}
	last := missing[slices.IndexFunc(missing, lastToRestore)]
	for _, stream := range slices.DeleteFunc(missing, lastToRestore) {
		if err := a.send(ctx, copier, stream); err != nil {
			return 0, err
		}
	}
	// A backup of an earlier release lacks the streams that have been added since.
	added := slices.DeleteFunc(store.Streams(), func(config jetstream.StreamConfig) bool {
		return slices.ContainsFunc(a.Streams, func(stream Stream) bool { return stream.Config.Name == config.Name })
	})
	if err := store.CreateStreams(ctx, js, layout, added); err != nil {
		return 0, err
	}
	if interrupted, err = interruptUnfinished(ctx, admission, mark); err != nil {
		return interrupted, err
	}
	return interrupted, a.send(ctx, copier, last)
}

func marked(metadata map[string]string, mark string) map[string]string {
	with := map[string]string{}
	maps.Copy(with, metadata)
	with[restoredKey] = mark
	return with
}

func (a *Archive) send(ctx context.Context, conn *nats.Conn, stream Stream) error {
	return a.read(stream.Config.Name, func(snapshot io.Reader) error {
		var begun struct {
			Subject string `json:"deliver_subject"`
		}
		request, err := json.Marshal(stream)
		if err == nil {
			err = ask(ctx, conn, "$JS.API.STREAM.RESTORE."+stream.Config.Name, request, &begun)
		}
		if err != nil {
			return err
		}
		if _, err := store.Split(snapshot, func(_ int64, chunk []byte, _ bool) error {
			if len(chunk) == 0 {
				return nil
			}
			return ask(ctx, conn, begun.Subject, chunk, new(any))
		}); err != nil {
			return err
		}
		return ask(ctx, conn, begun.Subject, nil, new(any))
	})
}

func interruptUnfinished(ctx context.Context, conn *nats.Conn, mark string) (count int, err error) {
	st, err := store.Open(ctx, conn)
	if err != nil {
		return 0, err
	}
	defer st.Close()
	open, err := unfinished(ctx, st)
	if err != nil {
		return 0, fmt.Errorf("reading the journal: %w", err)
	}
	for key := range open {
		if _, err := st.Journal.Update(ctx, key.tenant, key.id, func(x *pipeline.Execution) bool {
			if x.Done() {
				return false
			}
			x.Actor = "restore"
			x.Finish("result", sluicev1.Status_STATUS_INTERRUPTED, pipeline.Reason("restore", "restored",
				"Sluice was restored from a backup in which this had not ended, so it may have run; "+
					"send it again with a new id if that is safe"))
			return true
		}); err != nil {
			return count, fmt.Errorf("ending execution %s: %w", key.id, err)
		}
		count++
	}
	return count, st.Journal.Note(ctx, &sluicev1.Note{Kind: "restore", Actor: "restore", Details: map[string]string{"backup": mark}})
}

type execution struct{ tenant, id string }

// unfinished finds the executions that have no final result. It reads only subjects, and no message bodies.
func unfinished(ctx context.Context, st *store.Store) (map[execution]bool, error) {
	journal, err := st.JS.Stream(ctx, pipeline.JournalStream)
	if err != nil {
		return nil, err
	}
	open := map[execution]bool{}
	if journal.CachedInfo().State.Msgs == 0 {
		return open, nil
	}
	consumer, err := journal.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{HeadersOnly: true})
	if err != nil {
		return nil, err
	}
	entries, err := consumer.Messages()
	if err != nil {
		return nil, err
	}
	defer entries.Stop()
	for {
		bounded, cancel := context.WithTimeout(ctx, idleTimeout)
		msg, err := entries.Next(jetstream.NextContext(bounded))
		cancel()
		if err != nil {
			return nil, err
		}
		if tokens := strings.Split(msg.Subject(), "."); len(tokens) == 5 {
			if key := (execution{tokens[3], tokens[4]}); tokens[2] == pipeline.StepDone {
				delete(open, key)
			} else {
				open[key] = true
			}
		}
		if meta, err := msg.Metadata(); err != nil || meta.NumPending == 0 {
			return open, err
		}
	}
}
