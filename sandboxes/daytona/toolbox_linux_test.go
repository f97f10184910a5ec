package daytona_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"slices"

	"github.com/coder/websocket"

	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

// user is the toolbox's, which is not root.
const user = 1000

type command struct {
	*standin.Job
	echo bool
}

// addToolbox stands in for the daemon in each instance, and the proxy before it.
func (s *service) addToolbox(mux *http.ServeMux) {
	const session = "/toolbox/{id}/process/session"
	for pattern, handle := range map[string]handler{
		"POST /toolbox/{id}/files/upload-v2": upload, "POST " + session: createSession, "POST " + session + "/{session}/exec": execute,
		"GET " + session + "/{session}/command/{command}/logs":   withCommand(s.logs),
		"POST " + session + "/{session}/command/{command}/input": withCommand(input),
	} {
		mux.Handle(pattern, s.find(http.StatusBadRequest, func(w http.ResponseWriter, r *http.Request, m *standin.Machine, b *box) {
			if m.Paused() || b.changing.Load() > 0 {
				refuse(w, http.StatusBadRequest, "Is the Sandbox started?")
				return
			}
			handle(w, r, m, b)
		}))
	}
}

func upload(w http.ResponseWriter, r *http.Request, m *standin.Machine, _ *box) {
	var content io.Reader = r.Body
	if file, _, err := r.FormFile("file"); err == nil {
		content = file
	}
	if err := m.WriteFile(r.URL.Query().Get("path"), content, user); err != nil {
		refuse(w, http.StatusBadRequest, err.Error())
	}
}

func createSession(w http.ResponseWriter, r *http.Request, _ *standin.Machine, b *box) {
	var body struct{ SessionID string }
	if !decode(w, r, &body) {
		return
	}
	if _, exists := b.sessions.LoadOrStore(body.SessionID, nil); exists {
		refuse(w, http.StatusConflict, "session already exists")
		return
	}
	w.WriteHeader(http.StatusCreated)
}

func execute(w http.ResponseWriter, r *http.Request, m *standin.Machine, b *box) {
	var body struct {
		Command                     string
		RunAsync, SuppressInputEcho bool
	}
	if !decode(w, r, &body) {
		return
	}
	if _, exists := b.sessions.Load(r.PathValue("session")); !exists {
		refuse(w, http.StatusNotFound, "session not found")
		return
	}
	job, err := m.Record(standin.Command{Args: []string{"sh", "-c", body.Command}, User: user})
	if err != nil {
		refuse(w, http.StatusBadGateway, err.Error())
		return
	}
	id := rand.Text()
	b.commands.Store(id, command{job, !body.SuppressInputEcho})
	if !body.RunAsync {
		job.Wait()
	}
	standin.JSON(w, http.StatusAccepted, map[string]string{"cmdId": id})
}

func withCommand(handle func(http.ResponseWriter, *http.Request, command)) handler {
	return func(w http.ResponseWriter, r *http.Request, _ *standin.Machine, b *box) {
		if c, ok := b.commands.Load(r.PathValue("command")); ok {
			handle(w, r, c.(command))
		} else {
			refuse(w, http.StatusNotFound, "command not found")
		}
	}
}

// input adds a newline, echoes unless it was told not to, and has no end of file.
func input(w http.ResponseWriter, r *http.Request, c command) {
	var body struct{ Data string }
	if !decode(w, r, &body) {
		return
	}
	if c.echo {
		_, _ = io.WriteString(c.Writer("stdout"), body.Data+"\n")
	}
	if _, err := io.WriteString(c.Stdin, body.Data+"\n"); err != nil {
		refuse(w, http.StatusGone, "command has already completed")
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// logs passes output through a shell's line reader: a partial line waits, NUL is
// dropped and a last newline is added. Each line's tag straddles two messages.
func (s *service) logs(w http.ResponseWriter, r *http.Request, c command) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	s.sockets.Store(conn, nil)
	defer s.sockets.Delete(conn)
	defer conn.CloseNow() //nolint:errcheck // it may be closed already
	ctx := conn.CloseRead(r.Context())

	tags := map[string][]byte{}
	if r.Header.Get("X-Daytona-SDK-Version") != "" || r.Header.Get("X-Daytona-Split-Output") == "true" {
		tags = map[string][]byte{"stdout": {1, 1, 1}, "stderr": {2, 2, 2}}
	}
	partial := map[string][]byte{}
	send := func(piece standin.Piece) error {
		text := slices.Concat(partial[piece.Stream], bytes.ReplaceAll(piece.Data, []byte{0}, nil))
		whole := bytes.LastIndexByte(text, '\n') + 1
		partial[piece.Stream] = text[whole:]
		var tagged []byte
		for line := range bytes.Lines(text[:whole]) {
			tagged = append(append(tagged, tags[piece.Stream]...), line...)
		}
		if len(tagged) == 0 {
			return nil
		}
		if err := conn.Write(ctx, websocket.MessageBinary, tagged[:1]); err != nil {
			return err
		}
		return conn.Write(ctx, websocket.MessageBinary, tagged[1:])
	}
	if c.Play(ctx, send) != nil {
		return
	}
	for stream, rest := range partial {
		if len(rest) > 0 && send(standin.Piece{Stream: stream, Data: []byte("\n")}) != nil {
			return
		}
	}
	_ = conn.Close(websocket.StatusNormalClosure, "")
}

func (s *service) cut() {
	s.Cut()
	for conn := range s.sockets.Range {
		_ = conn.(*websocket.Conn).CloseNow()
	}
}
