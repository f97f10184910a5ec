package httpapi

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/proto/wire"
)

// A reply knows whether it has begun, and so whether an error can still have a status.
type reply struct {
	http.ResponseWriter
	begun bool
}

// Write sends at once.
func (w *reply) Write(p []byte) (int, error) {
	w.begun = true
	defer w.ResponseWriter.(http.Flusher).Flush()
	return w.ResponseWriter.Write(p)
}

// plain serves a route that needs no Connect client. An error after the reply
// has begun cuts the connection, so that a part is never taken for the whole.
func plain(serve func(*reply, *http.Request, *login) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out := &reply{ResponseWriter: w}
		switch err := serve(out, r, loginOf(r.Context())); {
		case err != nil && out.begun:
			panic(http.ErrAbortHandler)
		case err != nil:
			w.Header().Del("Content-Disposition")
			if refused, ok := errors.AsType[*sluice.Refusal](err); ok && refused.RetryAfter > 0 {
				w.Header().Set("Retry-After", strconv.Itoa(int(refused.RetryAfter.Seconds())))
			}
			httpauth.Fail(w, r, loginOf(r.Context()).explain(err))
		}
	})
}

// call takes JSON whatever the Content-Type says, unless that is protobuf, so `curl -d` is enough.
func call(w *reply, r *http.Request, l *login) error {
	operation := r.PathValue("operation")
	if err := request.CheckName("the operation", strings.TrimPrefix(operation, "fs.")); err != nil {
		return connect.NewError(connect.CodeNotFound, err)
	}
	data, err := io.ReadAll(clientBody{r.Body})
	if err != nil {
		return err
	}
	m := message{wire.FormatOf(r.Header.Get("Content-Type")), data}
	switch _, streamed := streams[operation]; {
	case streamed && strings.HasPrefix(r.Header.Get("Accept"), "text/plain"):
		return streamText(w, r, l, operation, m)
	case streamed:
		return streamLines(w, r, l, operation, m)
	}
	if data, err = l.call(r.Context(), operation, m); err != nil {
		return err
	}
	return w.whole(message{m.format, data})
}

func (w *reply) whole(m message) error {
	if m.format == wire.JSON {
		m.data = append(m.data, '\n')
	}
	w.Header().Set("Content-Type", string(m.format))
	w.Header().Set("Content-Length", strconv.Itoa(len(m.data)))
	_, err := w.Write(m.data)
	return err
}

func (w *reply) startStream(contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Accel-Buffering", "no") // Or nginx would hold the output back.
}

// streamLines writes each update as a line of JSON.
func streamLines(w *reply, r *http.Request, l *login, operation string, m message) error {
	w.startStream("application/x-ndjson")
	err := l.stream(r.Context(), operation, m, func(update *sluicev1.Update) error {
		line, err := wire.JSON.Marshal(update)
		if err == nil {
			_, err = w.Write(append(line, '\n'))
		}
		return err
	})
	if failure, ok := errors.AsType[*connect.Error](err); ok && w.begun {
		_ = json.NewEncoder(w).Encode(map[string]any{"error": map[string]any{"code": failure.Code(), "message": failure.Message()}})
	}
	return err
}

// streamText writes the output itself, for a person. A run that did not succeed
// ends with lines that say why.
func streamText(w *reply, r *http.Request, l *login, operation string, m message) error {
	w.startStream("text/plain; charset=utf-8")
	newline := ""
	return l.stream(r.Context(), operation, m, func(update *sluicev1.Update) error {
		text := string(update.GetEvent().GetData())
		if result := update.GetResult(); result != nil && result.Status != sluicev1.Status_STATUS_SUCCEEDED {
			text = newline + ending(result)
		}
		if text == "" {
			return nil
		}
		newline = "\n"
		if strings.HasSuffix(text, "\n") {
			newline = ""
		}
		_, err := io.WriteString(w, text)
		return err
	})
}

func ending(result *sluicev1.Result) string {
	text := "sluice: " + result.Status.Name()
	if result.ExitCode > 0 {
		text += fmt.Sprintf(", with exit code %d", result.ExitCode)
	}
	if result.AcceptedAt != nil {
		text += " (id " + result.Id + ")"
	}
	for _, reason := range append(result.Reasons, result.Hold.GetReasons()...) {
		text += "\nsluice: " + reason.Message
	}
	return text + "\n"
}

// clientBody reports a failure to read the body as the client's error, and not the server's.
type clientBody struct{ io.Reader }

func (s clientBody) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && connect.CodeOf(err) == connect.CodeUnknown {
		err = httpauth.Errorf(connect.CodeInvalidArgument, "the body stalled or was cut short: %w", err)
	}
	return n, err
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// upload stores the body as an object, a chunk at a time.
func upload(w *reply, r *http.Request, l *login) error {
	switch {
	case r.ContentLength > request.MaxObject:
		return httpauth.Errorf(connect.CodeInvalidArgument,
			"the body is %d bytes, and an object is at most %d", r.ContentLength, request.MaxObject)
	case strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/form-data"):
		return httpauth.Errorf(connect.CodeInvalidArgument, "send the file itself as the body, as with curl -T FILE, and not a form")
	}
	hash, size := sha256.New(), counter(0)
	object, err := l.Client.Upload(r.Context(), io.TeeReader(clientBody{r.Body}, io.MultiWriter(hash, &size)))
	if err != nil {
		return err
	}
	return w.json(&sluicev1.UploadResponse{Object: object, Size: int64(size), Sha256: hex.EncodeToString(hash.Sum(nil))})
}

func (w *reply) json(m proto.Message) error {
	data, err := wire.JSON.Marshal(m)
	if err != nil {
		return err
	}
	return w.whole(message{wire.JSON, data})
}

// listObjects gives one page of the inventory.
func listObjects(w *reply, r *http.Request, l *login) error {
	data, err := wire.JSON.Marshal(&sluicev1.InventoryRequest{Cursor: strings.ToValidUTF8(r.URL.Query().Get("cursor"), "")})
	if err == nil {
		data, err = l.relay(r.Context(), "inventory", message{wire.JSON, data})
	}
	if err != nil {
		return err
	}
	return w.whole(message{wire.JSON, data})
}

func deleteObject(w *reply, r *http.Request, l *login) error {
	if err := request.CheckName("the object", r.PathValue("object")); err != nil {
		return connect.NewError(connect.CodeInvalidArgument, err)
	}
	object, err := l.Client.Delete(r.Context(), r.PathValue("object"))
	if err != nil {
		return err
	}
	return w.json(&sluicev1.DeleteResponse{Object: object})
}

// download never lets a browser show an object, since a sandbox may have written it.
func download(w *reply, r *http.Request, l *login) error {
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", "attachment")
	return l.Client.Download(r.Context(), r.PathValue("object"), w)
}
