// Package backup copies every stream of a running deployment into one file, and restores that file where there are
// no streams yet.
//
// The file is a zip of NATS's own snapshots, which keep each message's place and time. It may be encrypted
// as a whole, in age's format.
package backup

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
)

const (
	manifestName = "manifest.json"
	// idleTimeout is how long a server may send nothing during a transfer.
	idleTimeout = 2 * time.Minute
)

// A Manifest describes a backup.
type Manifest struct {
	Format  int       `json:"format"`
	Time    time.Time `json:"time"`
	Streams []Stream  `json:"streams"`
}

// A Stream is one snapshot's description, as the server gave it and takes it back.
type Stream struct {
	Config jetstream.StreamConfig `json:"config"`
	State  jetstream.StreamState  `json:"state"`
}

// Write copies each stream to out in turn, over a connection of the backup role.
func Write(ctx context.Context, conn *nats.Conn, out io.Writer) (Manifest, error) {
	manifest := Manifest{Format: pipeline.Format, Time: time.Now().UTC()}
	ctx, done := context.WithCancel(ctx)
	defer done()
	if err := announce(ctx, conn); err != nil {
		return manifest, err
	}
	archive := zip.NewWriter(out)
	for _, config := range store.Streams() {
		// A snapshot is compressed already.
		file, err := archive.CreateHeader(&zip.FileHeader{Name: config.Name, Modified: manifest.Time})
		var stream Stream
		if err == nil {
			stream, err = snapshot(ctx, conn, config.Name, file)
		}
		if err != nil {
			return manifest, fmt.Errorf("copying stream %s: %w", config.Name, err)
		}
		manifest.Streams = append(manifest.Streams, stream)
	}
	file, err := archive.Create(manifestName)
	if err == nil {
		err = json.NewEncoder(file).Encode(manifest)
	}
	return manifest, errors.Join(err, archive.Close())
}

// announce has the servers keep the images that sessions replace, from now until ctx ends.
func announce(ctx context.Context, conn *nats.Conn) error {
	go func() {
		for tick := time.Tick(store.BackupBeat); ; {
			select {
			case <-tick:
				_ = conn.Publish(store.BackupSubject, nil) // A lost connection fails the backup.
			case <-ctx.Done():
				return
			}
		}
	}()
	return conn.Publish(store.BackupSubject, nil)
}

func snapshot(ctx context.Context, conn *nats.Conn, name string, out io.Writer) (stream Stream, err error) {
	chunks, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return stream, err
	}
	defer chunks.Unsubscribe() //nolint:errcheck // Closing the connection does the same.
	reconnects := conn.Stats().Reconnects
	request, _ := json.Marshal(map[string]any{"deliver_subject": chunks.Subject, "jsck": true})
	if err := ask(ctx, conn, "$JS.API.STREAM.SNAPSHOT."+name, request, &stream); err != nil {
		return stream, err
	}
	if err := store.CheckFormat(stream.Config); err != nil {
		return stream, err
	}
	// A lost chunk is not sent again, so the whole snapshot is decoded to check that it is complete.
	checked, checking := io.Pipe()
	verdict := make(chan error, 1)
	go func() {
		_, err := io.Copy(io.Discard, s2.NewReader(checked))
		checked.CloseWithError(err)
		verdict <- err
	}()
	defer checking.Close()
	for {
		bounded, cancel := context.WithTimeout(ctx, idleTimeout)
		chunk, err := chunks.NextMsgWithContext(bounded)
		cancel()
		switch {
		case err != nil:
			return stream, err
		case conn.Stats().Reconnects != reconnects:
			return stream, errors.New("the connection was lost on the way")
		case len(chunk.Data) > 0:
		case chunk.Header.Get("Status") > "204":
			return stream, fmt.Errorf("the server stopped: %s", chunk.Header.Get("Description"))
		default:
			return stream, errors.Join(checking.Close(), <-verdict)
		}
		if _, err := io.MultiWriter(out, checking).Write(chunk.Data); err != nil {
			return stream, err
		}
		if chunk.Reply != "" {
			if err := chunk.Respond(nil); err != nil {
				return stream, err
			}
		}
	}
}

// ask sends one request of JetStream's API. An empty reply is a success.
func ask(ctx context.Context, conn *nats.Conn, subject string, request []byte, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, idleTimeout)
	defer cancel()
	msg, err := conn.RequestWithContext(ctx, subject, request)
	// Retry if there was no responder: a node takes a moment to learn of another node's subscription.
	for try := 0; try < 200 && errors.Is(err, nats.ErrNoResponders); try++ {
		time.Sleep(20 * time.Millisecond)
		msg, err = conn.RequestWithContext(ctx, subject, request)
	}
	if err != nil || len(msg.Data) == 0 {
		return err
	}
	var answer struct{ Error *jetstream.APIError }
	if err := json.Unmarshal(msg.Data, &answer); err != nil {
		return err
	}
	if answer.Error != nil {
		return answer.Error
	}
	return json.Unmarshal(msg.Data, reply)
}
