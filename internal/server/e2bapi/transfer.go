package e2bapi

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	sluice "github.com/sluice-run/sluice/clients/go"
)

// maxUploads bounds the files of one request.
const maxUploads = 10_000

func (s *sandbox) download(w http.ResponseWriter, r *http.Request) error {
	f, err := s.files()
	if err != nil {
		return err
	}
	return sendFile(r.Context(), w, f, inHome(s.user, r.URL.Query().Get("path")))
}

// sendFile answers with a file as DLP releases it.
func sendFile(ctx context.Context, w http.ResponseWriter, f sluice.Files, name string) error {
	read, err := f.Do(ctx, "read", &sluice.FileRequest{Path: name})
	if err != nil {
		return fileError(err)
	}
	// The type is never guessed: a browser must not run a sandbox's file as a page of this origin.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	w.Header().Set("Content-Length", strconv.FormatInt(read.Size, 10))
	if len(read.Masked) > 0 {
		w.Header().Set("Sluice-Masked", strings.Join(read.Masked, ", "))
	}
	if read.Uninspected {
		w.Header().Set("Sluice-Uninspected", "true")
	}
	if f.WriteContent(ctx, read, w) != nil {
		panic(http.ErrAbortHandler) // The status has been sent, so only a broken body can say so.
	}
	return nil
}

// An uploaded file is how the SDKs are told of a write.
type uploaded struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// A callerBody makes a fault in reading a request the caller's, and not Sluice's.
type callerBody struct{ io.Reader }

func (b callerBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // A wrapped one is a body that was cut short.
		err = invalid("the body cannot be read: %v", err)
	}
	return n, err
}

// upload writes the body, or each file of a form.
func (s *sandbox) upload(w http.ResponseWriter, r *http.Request) error {
	f, err := s.files()
	if err != nil {
		return err
	}
	if r.Header.Get("Content-Encoding") == "gzip" {
		if r.Body, err = gzip.NewReader(r.Body); err != nil {
			return invalid("the body is not in gzip: %v", err)
		}
	}
	attributes := map[string]string{}
	for name, values := range r.Header {
		if key, ok := strings.CutPrefix(strings.ToLower(name), "x-metadata-"); ok {
			attributes[metadataPrefix+key] = values[0]
		}
	}
	written := []uploaded{}
	write := func(name string, content io.Reader) error {
		if name = cmp.Or(r.URL.Query().Get("path"), name); name == "" {
			return invalid("the file has no path")
		}
		name = inHome(s.user, name)
		if _, err := s.claimFolder(r.Context(), f, path.Dir(name)); err != nil {
			return err
		}
		reply, err := f.WriteWith(r.Context(), &sluice.FileRequest{Path: name, Attributes: attributes}, callerBody{content})
		if err == nil {
			written = append(written, uploaded{reply.Entry.GetName(), "file", reply.Entry.GetPath(), metadataOf(reply.Entry)})
		}
		return fileError(err)
	}
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType == "multipart/form-data" {
		err = eachFile(r, write)
	} else {
		err = write("", r.Body)
	}
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, written)
}

// eachFile calls write with each file of a form, as it arrives.
func eachFile(r *http.Request, write func(name string, content io.Reader) error) error {
	form, err := r.MultipartReader()
	if err != nil {
		return invalid("the form cannot be read: %v", err)
	}
	for range maxUploads + 1 {
		part, err := form.NextPart()
		if errors.Is(err, io.EOF) && errors.Unwrap(err) == nil {
			return nil
		} else if err != nil {
			return invalid("the form cannot be read: %v", err)
		}
		// The part's own FileName has no folders.
		if _, fields, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition")); fields["name"] == "file" {
			if err := write(fields["filename"], part); err != nil {
				return err
			}
		}
	}
	return invalid("a request may hold %d files", maxUploads)
}
