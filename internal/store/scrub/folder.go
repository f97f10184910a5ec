package scrub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/store"
)

// FolderSubject is where the process that embeds the NATS server takes requests to scrub its data folder.
const FolderSubject = "sluice.scrub.folder"

const (
	// stepTime is how long one request works before it replies with where to go on.
	stepTime = 20 * time.Second
	// mostListed is the most deleted messages that one reply of the server is asked to list.
	mostListed = 1_000_000
)

type folderRequest struct {
	Stream string `json:"stream"`
	// From is the first block to look at.
	From int `json:"from"`
}

type folderReply struct {
	// Next is the block at which to go on, or zero at the end.
	Next  int    `json:"next,omitempty"`
	Error string `json:"error,omitempty"`
}

// scrubFolder asks the embedded server's process, which may be another, to scrub one stream.
func scrubFolder(ctx context.Context, conn *nats.Conn, stream string) error {
	for from := 1; from != 0; {
		request, _ := json.Marshal(folderRequest{stream, from})
		bounded, cancel := context.WithTimeout(ctx, 6*stepTime)
		msg, err := conn.RequestWithContext(bounded, FolderSubject, request)
		cancel()
		var reply folderReply
		if err == nil {
			err = json.Unmarshal(msg.Data, &reply)
		}
		if err != nil {
			return fmt.Errorf("asking the embedded server: %w", err)
		}
		if reply.Error != "" {
			return errors.New(reply.Error)
		}
		from = reply.Next
	}
	return nil
}

// A Folder is the data folder of the embedded server. It overwrites deleted messages where they lie, while the server
// runs: the server only appends to a block or replaces it whole, and never reads the content of a deleted message.
//
// The server does check every record when it starts, and drops the rest of a block after a bad one. So each
// overwrite is first noted in a file, and the server must be started through [Folder.Settled].
type Folder struct {
	dataDir    string
	mostListed int
	// writing is held while a block may have a half-overwritten record.
	writing sync.Mutex
}

// NewFolder returns the folder at dataDir, which the caller has locked.
func NewFolder(dataDir string) *Folder { return &Folder{dataDir: dataDir, mostListed: mostListed} }

func blocksDir(dataDir, stream string) string {
	return filepath.Join(dataDir, "jetstream", Account, "streams", stream, "msgs")
}

// An intent is the overwriting of some records of one block.
type intent struct {
	Stream  string   `json:"stream"`
	Block   int      `json:"block"`
	Records []record `json:"records"`
}

func (f *Folder) intentFile() string { return filepath.Join(f.dataDir, "scrub.json") }

// Settled finishes an overwrite that was cut short, and calls use while no other can begin.
func (f *Folder) Settled(use func() error) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	text, err := os.ReadFile(f.intentFile())
	if errors.Is(err, fs.ErrNotExist) {
		return use()
	}
	// If the file itself was cut short, the overwrite had not begun.
	if unfinished := new(intent); err == nil && json.Unmarshal(text, unfinished) == nil {
		err = f.apply(*unfinished)
	}
	if err == nil {
		err = os.Remove(f.intentFile())
	}
	if err != nil {
		return fmt.Errorf("finishing the overwrite that %s describes: %w", f.intentFile(), err)
	}
	return use()
}

func (f *Folder) apply(todo intent) error {
	b, err := openBlock(f.dataDir, todo.Stream, todo.Block)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(b.blank(todo.Records), b.Close())
}

// note stores an intent so that it outlasts a power cut.
func (f *Folder) note(todo intent) error {
	file, err := os.OpenFile(f.intentFile(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(todo), file.Sync(), file.Close()); err != nil {
		return err
	}
	return syncDir(f.dataDir)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Serve answers [FolderSubject] until stop is called. The connection must be able to read every stream.
func (f *Folder) Serve(conn *nats.Conn) (stop func(), err error) {
	ctx, cancel := context.WithCancel(context.Background())
	var busy sync.Mutex
	sub, err := conn.Subscribe(FolderSubject, func(msg *nats.Msg) {
		busy.Lock()
		defer busy.Unlock()
		var request folderRequest
		var reply folderReply
		err := errors.Join(ctx.Err(), json.Unmarshal(msg.Data, &request))
		if err == nil {
			reply.Next, err = f.scrub(ctx, conn, request)
		}
		if err != nil {
			reply.Error = err.Error()
		}
		data, _ := json.Marshal(reply)
		_ = msg.Respond(data) // The asker times out, and asks again.
	})
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		cancel()
		return nil, err
	}
	return func() {
		cancel()
		busy.Lock()
		defer busy.Unlock()
		_ = sub.Unsubscribe()
	}, nil
}

func (f *Folder) scrub(ctx context.Context, conn *nats.Conn, request folderRequest) (next int, err error) {
	if !slices.Contains(streams(), request.Stream) {
		return 0, fmt.Errorf("there is no stream %q to scrub", request.Stream)
	}
	deleted, err := f.deletedFrom(ctx, conn, request.Stream)
	if err != nil {
		return 0, err
	}
	dir := blocksDir(f.dataDir, request.Stream)
	indexes, err := blockIndexes(dir)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	for _, index := range indexes {
		if index < request.From {
			continue
		}
		if time.Since(began) > stepTime {
			return index, nil
		}
		if err := errors.Join(ctx.Err(), f.scrubBlock(request.Stream, index, deleted)); err != nil {
			return 0, fmt.Errorf("block %d: %w", index, err)
		}
	}
	return 0, syncDir(dir) // Or a power cut could bring back a block that the server has removed.
}

func blockIndexes(dir string) (indexes []int, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		number, isBlock := strings.CutSuffix(entry.Name(), ".blk")
		if index, err := strconv.Atoi(number); isBlock && err == nil {
			indexes = append(indexes, index)
		}
	}
	slices.Sort(indexes)
	return indexes, err
}

func (f *Folder) scrubBlock(stream string, index int, deleted func(seq uint64) (bool, error)) error {
	b, err := openBlock(f.dataDir, stream, index)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer b.Close()
	records, err := b.messages()
	if err != nil {
		return err
	}
	todo := intent{Stream: stream, Block: index}
	for _, r := range records {
		gone, err := deleted(r.Seq)
		if gone {
			todo.Records = append(todo.Records, r)
			err = b.verify(r)
		}
		if err != nil {
			return err
		}
	}
	if len(todo.Records) == 0 {
		return nil
	}
	return f.Settled(func() error {
		if err := f.note(todo); err != nil {
			return err
		}
		if err := b.blank(todo.Records); err != nil {
			return err
		}
		return os.Remove(f.intentFile())
	})
}

// deletedFrom returns a test for whether a message had been deleted at the time of this call. It goes by the
// server's own word, and says no if in doubt.
func (f *Folder) deletedFrom(ctx context.Context, conn *nats.Conn, name string) (func(seq uint64) (bool, error), error) {
	js, err := store.JetStream(conn)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	state := stream.CachedInfo().State
	if state.NumDeleted > f.mostListed {
		return askAbout(ctx, stream, state.LastSeq), nil
	}
	info, err := stream.Info(ctx, jetstream.WithDeletedDetails(true))
	if err != nil {
		return nil, err
	}
	state = info.State
	slices.Sort(state.Deleted)
	return func(seq uint64) (bool, error) {
		_, listed := slices.BinarySearch(state.Deleted, seq)
		return seq <= state.LastSeq && (listed || seq < state.FirstSeq), nil
	}, nil
}

// askAbout is the slow way, with a request for each message that is still there. One answer covers a whole gap.
func askAbout(ctx context.Context, stream jetstream.Stream, last uint64) func(seq uint64) (bool, error) {
	var gapStart, gapEnd uint64
	return func(seq uint64) (bool, error) {
		if seq > last {
			return false, nil
		}
		if seq < gapStart || seq > gapEnd {
			next, err := stream.GetMsg(ctx, seq, jetstream.WithGetMsgSubject(">"))
			switch {
			case errors.Is(err, jetstream.ErrMsgNotFound):
				gapStart, gapEnd = seq, last+1
			case err != nil:
				return false, err
			default:
				gapStart, gapEnd = seq, next.Sequence
			}
		}
		return seq < gapEnd, nil
	}
}
