package sluice

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// The messages of file operations.
type (
	// FileRequest asks for one operation on a session's files.
	FileRequest = sluicev1.FileRequest
	// FileResponse answers it, and says what DLP and analysis found.
	FileResponse = sluicev1.FileResponse
)

// filePatience is a little more than the server gives an operation, as on a file of a gigabyte.
const filePatience = 12 * time.Minute

// Files works on the files of one session, without waiting for its turns. A path is absolute, or relative to the
// workspace. A missing file, like any other refusal, is a [Refusal].
type Files struct {
	client  *Client
	session string
	// Root acts as root, in a session that has root.
	Root bool
	// User and Labels are the caller's own claims, as in a [Request].
	User   string
	Labels map[string]string
}

// Files returns the files of a session.
func (c *Client) Files(session string) Files { return Files{client: c, session: session} }

// Do sends one request to an operation, such as "stat", after filling in the session and the fields of f.
func (f Files) Do(ctx context.Context, operation string, request *FileRequest) (*FileResponse, error) {
	request.Session, request.Root, request.User, request.Labels = f.session, f.Root, f.User, f.Labels
	reply := new(FileResponse)
	err := f.client.call(ctx, "fs."+operation, filePatience, request, reply)
	if err == nil && len(reply.Reasons) > 0 {
		err = &Refusal{Status: reply.Status, Reasons: reply.Reasons, RetryAfter: reply.RetryAfter.AsDuration()}
	}
	return reply, err
}

// Stat describes a path. A link is described, not followed.
func (f Files) Stat(ctx context.Context, path string) (*FileResponse, error) {
	return f.Do(ctx, "stat", &FileRequest{Path: path})
}

// List describes what a folder holds, down to a depth. It joins all the pages.
func (f Files) List(ctx context.Context, path string, depth int32) (*FileResponse, error) {
	all, err := f.Do(ctx, "list", &FileRequest{Path: path, Depth: depth})
	for err == nil && all.Cursor != "" {
		var page *FileResponse
		page, err = f.Do(ctx, "list", &FileRequest{Path: path, Depth: depth, Cursor: all.Cursor})
		all.Cursor = page.Cursor
		all.Entries = append(all.Entries, page.Entries...)
		all.Redactions = append(all.Redactions, page.Redactions...)
		all.Reported = append(all.Reported, page.Reported...)
		all.Warnings = append(all.Warnings, page.Warnings...)
	}
	return all, err
}

// Read writes a file, as DLP releases it, to w. The response says whether any of it is masked.
func (f Files) Read(ctx context.Context, path string, w io.Writer) (*FileResponse, error) {
	return f.ReadRange(ctx, path, 0, 0, w)
}

// ReadRange is [Files.Read] for a part of what that would write. A length of zero means up to the end.
func (f Files) ReadRange(ctx context.Context, path string, offset, length int64, w io.Writer) (*FileResponse, error) {
	reply, err := f.Do(ctx, "read", &FileRequest{Path: path, Offset: offset, Length: length})
	if err != nil {
		return reply, err
	}
	return reply, f.WriteContent(ctx, reply, w)
}

// WriteContent writes the content of a response to `fs.read` to w. If that is an object, it then deletes it.
func (f Files) WriteContent(ctx context.Context, read *FileResponse, w io.Writer) (err error) {
	switch content := read.Content.(type) {
	case *sluicev1.FileResponse_Text:
		_, err = io.WriteString(w, content.Text)
	case *sluicev1.FileResponse_Base64:
		_, err = w.Write(content.Base64)
	case *sluicev1.FileResponse_Object:
		defer f.client.abandon(ctx, content.Object)
		err = f.client.Download(ctx, content.Object, w)
	}
	return err
}

// Write creates or replaces a file at once, and makes the folders above it. With a mode of zero, a file that is
// replaced keeps its own. It opens the session if there is none.
func (f Files) Write(ctx context.Context, path string, content io.Reader, mode fs.FileMode) (*FileResponse, error) {
	return f.WriteWith(ctx, &FileRequest{Path: path, Mode: uint32(mode.Perm())}, content)
}

// WriteWith is [Files.Write] for a request that lacks only its content. What is too large for a request is uploaded
// first, and deleted afterwards.
func (f Files) WriteWith(ctx context.Context, request *FileRequest, content io.Reader) (*FileResponse, error) {
	start, err := io.ReadAll(io.LimitReader(content, chunkSize))
	if err != nil {
		return new(FileResponse), err
	}
	request.Content = &sluicev1.FileRequest_Base64{Base64: start}
	if len(start) == chunkSize {
		object, err := f.client.Upload(ctx, io.MultiReader(bytes.NewReader(start), content))
		if err != nil {
			return new(FileResponse), err
		}
		defer f.client.abandon(ctx, object)
		request.Content = &sluicev1.FileRequest_Object{Object: object}
	}
	return f.Do(ctx, "write", request)
}

// Edit replaces the one place where a file has oldText. With none or several, the rule is no-match or several-matches.
func (f Files) Edit(ctx context.Context, path, oldText, newText string) (*FileResponse, error) {
	return f.Do(ctx, "edit", &FileRequest{Path: path, OldText: oldText, NewText: newText})
}

// EditAll replaces every place where a file has oldText.
func (f Files) EditAll(ctx context.Context, path, oldText, newText string) (*FileResponse, error) {
	return f.Do(ctx, "edit", &FileRequest{Path: path, OldText: oldText, NewText: newText, All: true})
}

// Mkdir makes a folder and those above it. The response says whether it is new. It opens the session if there is none.
func (f Files) Mkdir(ctx context.Context, path string) (*FileResponse, error) {
	return f.Do(ctx, "mkdir", &FileRequest{Path: path})
}

// Move renames a file or folder, and makes the folders above its new path. It replaces a file that is there.
func (f Files) Move(ctx context.Context, path, to string) (*FileResponse, error) {
	return f.Do(ctx, "move", &FileRequest{Path: path, To: to})
}

// Remove deletes a file, a link or an empty folder.
func (f Files) Remove(ctx context.Context, path string) (*FileResponse, error) {
	return f.Do(ctx, "remove", &FileRequest{Path: path})
}

// RemoveAll deletes a path and all that is below it.
func (f Files) RemoveAll(ctx context.Context, path string) (*FileResponse, error) {
	return f.Do(ctx, "remove", &FileRequest{Path: path, Recursive: true})
}

// A Watcher follows the changes in a folder. It is for one goroutine, except for Close.
type Watcher struct {
	files      Files
	id, cursor string
}

// Watch returns once every later change in a folder will be seen. The watch ends when it is closed, when nobody has
// asked for ten minutes, or when the session is paused or ends.
func (f Files) Watch(ctx context.Context, path string, recursive bool) (*Watcher, error) {
	reply, err := f.Do(ctx, "watch", &FileRequest{Path: path, Recursive: recursive})
	if err != nil {
		return nil, err
	}
	return &Watcher{files: f, id: reply.Watch, cursor: reply.Cursor}, nil
}

// Next returns the changes since the call before. If there are none yet, it waits for one, up to a minute. After the
// watch has ended, the rule is watch-ended.
func (w *Watcher) Next(ctx context.Context, wait time.Duration) (*FileResponse, error) {
	reply, err := w.files.Do(ctx, "watch", &FileRequest{Watch: w.id, Cursor: w.cursor, Wait: durationpb.New(wait)})
	if err == nil {
		w.cursor = reply.Cursor
	}
	return reply, err
}

// Close ends the watch.
func (w *Watcher) Close(ctx context.Context) error {
	_, err := w.files.Do(ctx, "watch", &FileRequest{Watch: w.id, Close: true})
	return err
}
