package e2bapi

import (
	"cmp"
	"context"
	"io/fs"
	"path"
	"strings"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/e2bapi/internal/envd/filesystem"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// metadataPrefix begins the names of the extended attributes, in the namespace "user", that are a file's metadata.
const metadataPrefix = "e2b."

// files serves the calls on a sandbox's files but for reading and writing them.
type files struct{}

// files returns the sandbox's files as the call's user may use them.
func (s *sandbox) files() (sluice.Files, error) {
	f := s.Client.Files(s.id())
	f.Root, f.Labels = s.user == "root", s.session.Labels
	if s.user != defaultUser && !f.Root {
		return f, unsupported("using files as "+s.user, `act as "user" or "root"`)
	}
	return f, s.checkRoot()
}

// claimFolder makes a folder for the user, if it is missing and is where only root may be able to. E2B's daemon is root,
// so programs expect to write to /app with no sudo.
func (s *sandbox) claimFolder(ctx context.Context, f sluice.Files, folder string) (made bool, err error) {
	below := func(top string) bool { return strings.HasPrefix(folder+"/", top+"/") }
	if f.Root || !s.session.Root || below(home) || below("/tmp") {
		return false, nil
	}
	if _, err := f.Stat(ctx, folder); !hasRule(err, "no-such-file") {
		return false, nil // The operation itself says what else is wrong.
	}
	_, err = s.run(ctx, s.turn(&sluice.Request{
		Command:    []string{"sudo", "install", "-d", "-o", defaultUser, "-g", defaultUser, "--", folder},
		Concurrent: true, Timeout: s.timeoutOf(time.Minute),
	}))
	if hasStatus(err, sluicev1.Status_STATUS_FAILED) {
		return false, nil
	}
	return err == nil, explain(err)
}

// onFiles does one operation for a Connect call. Its path is taken from the user's home folder.
func onFiles(ctx context.Context, operation string, r *sluice.FileRequest) (*sluice.FileResponse, error) {
	s := sandboxOf(ctx)
	f, err := s.files()
	if err != nil {
		return nil, err
	}
	if r.Watch == "" {
		r.Path = inHome(s.user, r.Path)
	}
	reply, err := f.Do(ctx, operation, r)
	return reply, fileError(err)
}

// fileError keeps a sandbox that has ended from being taken for a file that is missing.
func fileError(err error) error {
	if hasRule(err, "not-found") {
		return notRunning()
	}
	return explain(err)
}

var fileTypes = map[string]filesystem.FileType{
	"file": filesystem.FileType_FILE_TYPE_FILE, "other": filesystem.FileType_FILE_TYPE_FILE,
	"directory": filesystem.FileType_FILE_TYPE_DIRECTORY, "symlink": filesystem.FileType_FILE_TYPE_SYMLINK,
}

func entryOf(e *sluicev1.FileEntry) *filesystem.EntryInfo {
	if e == nil {
		return nil
	}
	mode := fs.FileMode(e.Mode).Perm()
	info := &filesystem.EntryInfo{
		Name: e.Name, Path: e.Path, Type: fileTypes[cmp.Or(e.TargetType, e.Type)], Size: e.Size, Mode: uint32(mode),
		Owner: e.Owner, Group: e.Group, ModifiedTime: e.ModifiedAt, Metadata: metadataOf(e),
	}
	switch e.Type {
	case "directory":
		mode |= fs.ModeDir
	case "symlink":
		mode |= fs.ModeSymlink
		info.IsSymlink, info.SymlinkTarget = true, new(within(path.Dir(e.Path), e.LinkTarget))
	}
	info.Permissions = mode.String()
	return info
}

func metadataOf(e *sluicev1.FileEntry) map[string]string {
	metadata := map[string]string{}
	for name, value := range e.GetAttributes() {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok {
			metadata[key] = value
		}
	}
	return metadata
}

func (files) Stat(ctx context.Context, r *filesystem.StatRequest) (*filesystem.StatResponse, error) {
	reply, err := onFiles(ctx, "stat", &sluice.FileRequest{Path: r.Path})
	return &filesystem.StatResponse{Entry: entryOf(reply.GetEntry())}, err
}

// maxEntries bounds a listing, which is one message.
const maxEntries = 100_000

// listAll joins the pages of a listing.
func listAll(ctx context.Context, f sluice.Files, folder string, depth uint32) (entries []*sluicev1.FileEntry, err error) {
	for cursor := ""; len(entries) <= maxEntries; {
		page, err := f.Do(ctx, "list", &sluice.FileRequest{Path: folder, Depth: int32(depth), Cursor: cursor})
		entries = append(entries, page.Entries...)
		if cursor = page.Cursor; err != nil || cursor == "" {
			return entries, err
		}
	}
	return nil, invalid("the folder holds more than %d entries to that depth: list less of it", maxEntries)
}

func (files) ListDir(ctx context.Context, r *filesystem.ListDirRequest) (*filesystem.ListDirResponse, error) {
	s, list := sandboxOf(ctx), new(filesystem.ListDirResponse)
	f, err := s.files()
	if err != nil {
		return nil, err
	}
	entries, err := listAll(ctx, f, inHome(s.user, r.Path), r.Depth)
	for _, entry := range entries {
		list.Entries = append(list.Entries, entryOf(entry))
	}
	return list, fileError(err)
}

func (files) MakeDir(ctx context.Context, r *filesystem.MakeDirRequest) (*filesystem.MakeDirResponse, error) {
	s := sandboxOf(ctx)
	f, err := s.files()
	if err != nil {
		return nil, err
	}
	claimed, err := s.claimFolder(ctx, f, inHome(s.user, r.Path))
	if err != nil {
		return nil, err
	}
	reply, err := onFiles(ctx, "mkdir", &sluice.FileRequest{Path: r.Path})
	switch {
	case connect.CodeOf(err) == connect.CodeAlreadyExists: // The SDKs take that code to mean that the folder is there.
		return nil, invalid("something that is not a folder is at that path")
	case err == nil && !reply.Created && !claimed:
		return nil, httpauth.Errorf(connect.CodeAlreadyExists, "the folder exists already")
	}
	return &filesystem.MakeDirResponse{Entry: entryOf(reply.GetEntry())}, err
}

func (files) Move(ctx context.Context, r *filesystem.MoveRequest) (*filesystem.MoveResponse, error) {
	reply, err := onFiles(ctx, "move", &sluice.FileRequest{Path: r.Source, To: inHome(sandboxOf(ctx).user, r.Destination)})
	return &filesystem.MoveResponse{Entry: entryOf(reply.GetEntry())}, err
}

func (files) Remove(ctx context.Context, r *filesystem.RemoveRequest) (*filesystem.RemoveResponse, error) {
	_, err := onFiles(ctx, "remove", &sluice.FileRequest{Path: r.Path, Recursive: true})
	if connect.CodeOf(err) == connect.CodeNotFound {
		err = nil
	}
	return new(filesystem.RemoveResponse), err
}

var eventTypes = map[string]filesystem.EventType{
	"create": filesystem.EventType_EVENT_TYPE_CREATE, "write": filesystem.EventType_EVENT_TYPE_WRITE,
	"remove": filesystem.EventType_EVENT_TYPE_REMOVE, "rename": filesystem.EventType_EVENT_TYPE_RENAME,
	"chmod": filesystem.EventType_EVENT_TYPE_CHMOD,
}

func eventsOf(reply *sluice.FileResponse, withEntries bool) (events []*filesystem.FilesystemEvent, err error) {
	for _, change := range reply.GetChanges() {
		if change.Type == "overflow" {
			return nil, httpauth.Errorf(connect.CodeDataLoss, "the folder changed faster than the watch was read, and changes were missed")
		}
		event := &filesystem.FilesystemEvent{Name: change.Path, Type: eventTypes[change.Type]}
		if withEntries {
			event.Entry = entryOf(change.Entry)
		}
		events = append(events, event)
	}
	return events, nil
}

func (files) WatchDir(ctx context.Context, r *filesystem.WatchDirRequest, stream *connect.ServerStream[filesystem.WatchDirResponse]) error {
	reply, err := onFiles(ctx, "watch", &sluice.FileRequest{Path: r.Path, Recursive: r.Recursive})
	if err != nil {
		return err
	}
	watch := reply.Watch
	defer onFiles(context.WithoutCancel(ctx), "watch", &sluice.FileRequest{Watch: watch, Close: true}) //nolint:errcheck // It expires.
	err = stream.Send(&filesystem.WatchDirResponse{Event: &filesystem.WatchDirResponse_Start{Start: new(filesystem.WatchDirResponse_StartEvent)}})
	wait := durationpb.New(sandboxOf(ctx).keepAlive / 2)
	for err == nil {
		if reply, err = onFiles(ctx, "watch", &sluice.FileRequest{Watch: watch, Cursor: reply.Cursor, Wait: wait}); err == nil {
			err = sendEvents(stream, reply, r.IncludeEntry)
		}
	}
	if connect.CodeOf(err) == connect.CodeNotFound { // A watch ends with its sandbox.
		return notRunning()
	}
	return err
}

func sendEvents(stream *connect.ServerStream[filesystem.WatchDirResponse], reply *sluice.FileResponse, withEntries bool) error {
	events, err := eventsOf(reply, withEntries)
	if err == nil && len(events) == 0 {
		alive := &filesystem.WatchDirResponse_Keepalive{Keepalive: new(filesystem.WatchDirResponse_KeepAlive)}
		return stream.Send(&filesystem.WatchDirResponse{Event: alive})
	}
	for _, event := range events {
		if err := stream.Send(&filesystem.WatchDirResponse{Event: &filesystem.WatchDirResponse_Filesystem{Filesystem: event}}); err != nil {
			return err
		}
	}
	return err
}

// entriesSuffix ends the id of a watcher whose events have entries.
const entriesSuffix = "+entries"

func (files) CreateWatcher(ctx context.Context, r *filesystem.CreateWatcherRequest) (*filesystem.CreateWatcherResponse, error) {
	reply, err := onFiles(ctx, "watch", &sluice.FileRequest{Path: r.Path, Recursive: r.Recursive})
	id := reply.GetWatch()
	if r.IncludeEntry {
		id += entriesSuffix
	}
	return &filesystem.CreateWatcherResponse{WatcherId: id}, err
}

// onWatcher does an operation on the watch that a watcher's id names.
func onWatcher(ctx context.Context, id string, r *sluice.FileRequest) (*sluice.FileResponse, error) {
	if r.Watch = strings.TrimSuffix(id, entriesSuffix); r.Watch == "" {
		return nil, invalid("the watcher's id is required")
	}
	return onFiles(ctx, "watch", r)
}

func (files) GetWatcherEvents(ctx context.Context, r *filesystem.GetWatcherEventsRequest) (*filesystem.GetWatcherEventsResponse, error) {
	reply, err := onWatcher(ctx, r.WatcherId, new(sluice.FileRequest))
	if err != nil {
		return nil, err
	}
	events, err := eventsOf(reply, strings.HasSuffix(r.WatcherId, entriesSuffix))
	return &filesystem.GetWatcherEventsResponse{Events: events}, err
}

func (files) RemoveWatcher(ctx context.Context, r *filesystem.RemoveWatcherRequest) (*filesystem.RemoveWatcherResponse, error) {
	_, err := onWatcher(ctx, r.WatcherId, &sluice.FileRequest{Close: true})
	return new(filesystem.RemoveWatcherResponse), err
}
