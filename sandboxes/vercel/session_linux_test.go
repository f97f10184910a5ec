package vercel_test

import (
	"archive/tar"
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"

	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

// user is the image's own, who may use sudo.
const user = 1000

func write(w http.ResponseWriter, r *http.Request, m *standin.Machine, _ *box) {
	if err := unpack(m, r); !errors.Is(err, io.EOF) {
		refuse(w, http.StatusBadRequest, "bad_request", err.Error())
		return
	}
	standin.JSON(w, http.StatusOK, struct{}{})
}

// unpack returns [io.EOF] if all is well.
func unpack(m *standin.Machine, r *http.Request) error {
	unzipped, err := gzip.NewReader(r.Body)
	if err != nil || r.Header.Get("Content-Type") != "application/gzip" || !path.IsAbs(r.Header.Get("X-Cwd")) {
		return errors.New("send application/gzip, with x-cwd")
	}
	for archive := tar.NewReader(unzipped); err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err == nil {
			err = m.WriteFile(path.Join(r.Header.Get("X-Cwd"), header.Name), archive, user)
		}
	}
	return err
}

type command struct {
	*standin.Job
	id, session string
}

func (c command) describe(status *int) map[string]any {
	return map[string]any{"command": map[string]any{
		"id": c.id, "name": "", "args": []string{}, "cwd": "/", "sessionId": c.session, "exitCode": status, "startedAt": 1,
	}}
}

// run gives output as JSON text, which spoils bytes that are not UTF-8, and
// reports the end of the instance inside a successful reply.
func (s *service) run(w http.ResponseWriter, r *http.Request, m *standin.Machine, b *box) {
	var body struct {
		Command                       string
		Args                          []string
		Env                           struct{}
		Sudo, AttachStdin, Wait, Logs bool
	}
	if !decode(w, r, &body) {
		return
	}
	job, err := m.Record(standin.Command{Args: append([]string{body.Command}, body.Args...), User: map[bool]int{false: user}[body.Sudo]})
	if err != nil {
		refuse(w, http.StatusUnprocessableEntity, "sandbox_stopping", "Sandbox is stopping")
		return
	}
	c := command{job, "cmd_" + rand.Text(), b.session}
	if b.commands.Store(c.id, c); !body.AttachStdin {
		job.Stdin.Close()
	}
	if !body.Wait {
		standin.JSON(w, http.StatusOK, c.describe(nil))
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	send := func(record any) error {
		return errors.Join(json.NewEncoder(w).Encode(record), http.NewResponseController(w).Flush())
	}
	_ = send(c.describe(nil)) // the client may go at any time
	err = job.Play(r.Context(), func(piece standin.Piece) error {
		if !body.Logs {
			return nil
		}
		return send(map[string]string{"stream": piece.Stream, "data": string(piece.Data)})
	})
	if s.fleet.Get(m.ID) == nil {
		_ = send(map[string]any{"stream": "error", "data": map[string]string{"code": "sandbox_stopped", "message": "Sandbox has stopped"}})
	} else if err == nil {
		_ = send(c.describe(job.Status()))
	}
}

func input(w http.ResponseWriter, r *http.Request, _ *standin.Machine, b *box) {
	var body struct {
		Data   []byte
		Offset int
		Close  bool
	}
	if !decode(w, r, &body) {
		return
	}
	found, _ := b.commands.Load(r.PathValue("command"))
	c, ok := found.(command)
	if !ok || len(body.Data) > 512<<10 {
		refuse(w, http.StatusBadRequest, "bad_request", "Unknown command, or too much data")
		return
	}
	written, err := c.Feed(body.Offset, body.Data)
	if err != nil {
		refuse(w, http.StatusNotFound, "not_found", "The command takes no more input")
		return
	}
	if body.Close {
		c.Stdin.Close()
	}
	reply := c.describe(nil)
	reply["bytesWritten"] = written
	standin.JSON(w, http.StatusOK, reply)
}
