package e2b_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

// edge routes a request to an instance's envd.
func (c *cloud) edge(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	if bytes.Contains(body, []byte(apiKey)) || strings.Contains(fmt.Sprint(r.Header, r.URL), apiKey) {
		c.t.Errorf("the API key was sent to an instance, in %s", r.URL.Path)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))

	switch m := c.fleet.Get(r.Header.Get("E2b-Sandbox-Id")); {
	case m == nil || m.Paused():
		refuse(w, 502, "The sandbox was not found")
	case r.Header.Get("E2b-Sandbox-Port") != "49983":
		refuse(w, 502, "The sandbox is running but port is not open")
	case r.URL.Path == "/health":
		w.WriteHeader(http.StatusNoContent)
	case r.Header.Get("X-Access-Token") != m.Data.(*vm).token:
		refuse(w, 401, "unauthorized access, please provide a valid access token or method signing if supported")
	case r.URL.Path == "/files":
		files(w, r, m)
	case r.URL.Path == "/process.Process/Start":
		start(w, r, m, body)
	default:
		unary(w, r, m.Data.(*vm), body)
	}
}

func uid(name string) int {
	if name == "root" {
		return 0
	}
	return 1000
}

func files(w http.ResponseWriter, r *http.Request, m *standin.Machine) {
	name := r.URL.Query().Get("path")
	if r.Method == http.MethodGet {
		if content, err := m.ReadFile(name); err != nil {
			refuse(w, 404, "path '%s' does not exist", name)
		} else {
			_, _ = w.Write(content)
		}
		return
	}
	var content io.Reader = r.Body
	if r.Header.Get("Content-Type") != "application/octet-stream" {
		file, _, err := r.FormFile("file")
		if err != nil {
			refuse(w, 400, "error parsing multipart form: %v", err)
			return
		}
		content = file
	}
	if err := m.WriteFile(name, content, uid(r.URL.Query().Get("username"))); err != nil {
		refuse(w, 500, "error writing file: %v", err)
		return
	}
	w.Header().Set("Content-Type", "text/plain")
	_ = json.NewEncoder(w).Encode([]object{{"name": path.Base(name), "path": name, "type": "file"}})
}

type object = map[string]any

// A stream carries a process's events. What is sent once the client has gone is lost.
type stream struct {
	ctx    context.Context
	events chan object
}

func (s stream) send(event object) {
	select {
	case s.events <- event:
	case <-s.ctx.Done():
	}
}

type output struct {
	stream
	name string
}

func (o output) Write(p []byte) (int, error) {
	o.send(object{"data": object{o.name: bytes.Clone(p)}})
	return len(p), nil
}

func start(w http.ResponseWriter, r *http.Request, m *standin.Machine, body []byte) {
	request := struct {
		Process struct {
			Cmd, Cwd string
			Args     []string
			Envs     map[string]string
		}
		Stdin bool
	}{Stdin: true}
	if r.Header.Get("Content-Type") != "application/connect+json" || len(body) < 5 ||
		int(binary.BigEndian.Uint32(body[1:])) != len(body)-5 || json.Unmarshal(body[5:], &request) != nil {
		w.WriteHeader(http.StatusUnsupportedMediaType)
		return
	}
	w.Header().Set("Content-Type", "application/connect+json")
	frame := func(flag byte, message object) {
		payload, _ := json.Marshal(message)
		_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(payload))), payload...))
		_ = http.NewResponseController(w).Flush()
	}
	fail := func(code, message string) { frame(2, object{"error": object{"code": code, "message": message}}) }

	ctx, hangUp := context.WithCancel(r.Context())
	defer hangUp()
	v, s := m.Data.(*vm), stream{ctx, make(chan object)}
	v.streams.Store(r, func() { hangUp() })
	defer v.streams.Delete(r)
	user, _, _ := r.BasicAuth()
	command := standin.Command{
		Args: append([]string{request.Process.Cmd}, request.Process.Args...), Dir: request.Process.Cwd, User: uid(user),
		Stdout: output{s, "stdout"}, Stderr: output{s, "stderr"},
	}
	for name, value := range request.Process.Envs {
		command.Env = append(command.Env, name+"="+value)
	}
	p, err := m.Start(command)
	if err != nil {
		fail("invalid_argument", err.Error())
		return
	}
	if v.processes.Store(p.PID, p); !request.Stdin {
		p.Stdin.Close()
	}
	go func() {
		end := ending(p.Wait())
		v.processes.Delete(p.PID)
		s.send(object{"end": end})
	}()
	var deadline <-chan time.Time
	if ms, err := strconv.Atoi(r.Header.Get("Connect-Timeout-Ms")); err == nil {
		deadline = time.After(time.Duration(ms) * time.Millisecond)
	}

	frame(0, object{"event": object{"start": object{"pid": p.PID}}})
	frame(0, object{"event": object{"keepalive": object{}}})
	for {
		select {
		case event := <-s.events:
			if frame(0, object{"event": event}); event["end"] != nil {
				frame(2, object{})
				return
			}
		case <-deadline:
			p.Signal(syscall.SIGKILL)
			fail("deadline_exceeded", "context deadline exceeded")
			return
		case <-ctx.Done(): // and the process goes on
			panic(http.ErrAbortHandler)
		}
	}
}

// ending leaves out what is zero, as protobuf's JSON does.
func ending(code int, signal syscall.Signal) object {
	switch {
	case signal != 0:
		return object{"exitCode": -1, "status": "signal: " + signal.String(), "error": "signal: " + signal.String()}
	case code != 0:
		return object{
			"exitCode": code, "exited": true, "status": fmt.Sprint("exit status ", code), "error": fmt.Sprint("exit status ", code),
		}
	}
	return object{"exited": true, "status": "exit status 0"}
}

func unary(w http.ResponseWriter, r *http.Request, v *vm, body []byte) {
	var request struct {
		Process struct{ PID int }
		Input   struct{ Stdin []byte }
		Signal  string
	}
	err := json.Unmarshal(body, &request)
	found, ok := v.processes.Load(request.Process.PID)
	if err != nil || !ok {
		standin.JSON(w, 404, object{"code": "not_found", "message": fmt.Sprintf("process with pid %d not found", request.Process.PID)})
		return
	}
	switch p := found.(*standin.Process); r.URL.Path {
	case "/process.Process/SendInput":
		_, err = p.Stdin.Write(request.Input.Stdin)
	case "/process.Process/CloseStdin":
		err = p.Stdin.Close()
	case "/process.Process/SendSignal":
		p.Signal(map[string]syscall.Signal{"SIGNAL_SIGKILL": syscall.SIGKILL, "SIGNAL_SIGTERM": syscall.SIGTERM}[request.Signal])
	default:
		http.NotFound(w, r)
		return
	}
	if err != nil {
		standin.JSON(w, 500, object{"code": "internal", "message": err.Error()})
		return
	}
	standin.JSON(w, 200, object{})
}
