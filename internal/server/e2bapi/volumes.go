package e2bapi

import (
	"cmp"
	"context"
	"io/fs"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// A volumeInfo describes a volume, whose id is its name.
type volumeInfo struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Token    string `json:"token,omitempty"`
}

func (c *caller) withToken(name string) volumeInfo {
	return volumeInfo{VolumeID: name, Name: name, Token: c.seals.seal(forVolume, name, c.key)}
}

func (c *caller) createVolume(w http.ResponseWriter, r *http.Request) error {
	var body volumeInfo
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if _, err := c.Client.CreateVolume(r.Context(), body.Name); err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, c.withToken(body.Name))
}

func (c *caller) listVolumes(w http.ResponseWriter, r *http.Request) error {
	all, err := c.Client.Volumes(r.Context())
	if err != nil {
		return err
	}
	list := []volumeInfo{}
	for _, v := range all {
		list = append(list, volumeInfo{VolumeID: v.Name, Name: v.Name})
	}
	return writeJSON(w, http.StatusOK, list)
}

func (c *caller) volumeInfo(w http.ResponseWriter, r *http.Request) error {
	v, err := c.Client.Volume(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, c.withToken(v.Name))
}

func (c *caller) deleteVolume(w http.ResponseWriter, r *http.Request) error {
	_, err := c.Client.DeleteVolume(r.Context(), r.PathValue("id"))
	return noContent(w, err)
}

// A volume is one request's view of a volume's files, through a session that has it attached.
type volume struct {
	*caller
	sluice.Files
	session string
	// top is where the volume is in that session, and path the file or folder that the request names.
	top, path string
}

func (a *API) mountVolumeContent(routes *http.ServeMux) {
	for pattern, handle := range map[string]func(*volume, *http.Request) (status int, reply any, err error){
		"GET /volumecontent/{id}/path":    (*volume).stat,
		"PATCH /volumecontent/{id}/path":  (*volume).chmod,
		"DELETE /volumecontent/{id}/path": (*volume).remove,
		"GET /volumecontent/{id}/dir":     (*volume).list,
		"POST /volumecontent/{id}/dir":    (*volume).mkdir,
		"PUT /volumecontent/{id}/file":    (*volume).write,
	} {
		routes.Handle(pattern, serve(a.byVolumeToken, func(c *caller, w http.ResponseWriter, r *http.Request) error {
			var status int
			var reply any
			err := c.withVolume(r, func(v *volume) (err error) {
				status, reply, err = handle(v, r)
				return fileError(err)
			})
			if err != nil || reply == nil { // Nothing is confirmed before it is committed.
				return noContent(w, err)
			}
			return writeJSON(w, status, reply)
		}))
	}
	routes.Handle("GET /volumecontent/{id}/file", serve(a.byVolumeToken, func(c *caller, w http.ResponseWriter, r *http.Request) error {
		return c.withVolume(r, func(v *volume) error { return sendFile(r.Context(), w, v.Files, v.path) })
	}))
}

func (a *API) byVolumeToken(r *http.Request) (*caller, error) {
	key, ok := a.seals.open(forVolume, r.PathValue("id"), httpauth.TokenOf(r))
	if !ok {
		return nil, httpauth.Errorf(connect.CodeUnauthenticated, "the token is not this volume's: connect to it again")
	}
	return a.enterSealed(r, key)
}

// withVolume reaches a volume through the sandbox that is its writer, or else through a session of its own.
func (c *caller) withVolume(r *http.Request, use func(*volume) error) error {
	ctx, query, write := r.Context(), r.URL.Query(), r.Method != http.MethodGet
	for _, id := range []string{"uid", "gid"} {
		if err := checkOwner(query.Get(id)); err != nil {
			return err
		}
	}
	found, err := c.Client.Volume(ctx, r.PathValue("id"))
	if err != nil {
		return err
	}
	through := func(session, top string) error {
		return use(&volume{c, c.Client.Files(session), session, top, path.Join(top, path.Clean("/"+query.Get("path")))})
	}
	if writer := found.Writer; isID(c.Tenant, writer.GetSession()) {
		return through(writer.Session, within("/workspace", writer.Path))
	}
	return c.Client.WithVolume(ctx, found.Name, write, func(session string) error { return through(session, sluice.VolumePath) })
}

// userID is that of the user who owns every file of a volume.
const userID = 1000

func checkOwner(id string) error {
	if id != "" && id != strconv.Itoa(userID) {
		return unsupported("another owner for a volume's files", "leave uid and gid out")
	}
	return nil
}

type volumeEntry struct {
	Name     string    `json:"name"`
	Type     string    `json:"type"`
	Path     string    `json:"path"`
	Size     int64     `json:"size"`
	Mode     uint32    `json:"mode"`
	UID      int       `json:"uid"`
	GID      int       `json:"gid"`
	Accessed time.Time `json:"atime"`
	Modified time.Time `json:"mtime"`
	Changed  time.Time `json:"ctime"`
	Target   string    `json:"target,omitempty"`
}

func (v *volume) entry(e *sluicev1.FileEntry) volumeEntry {
	at := e.GetModifiedAt().AsTime()
	return volumeEntry{
		Name: e.GetName(), Type: strings.Replace(e.GetType(), "other", "unknown", 1),
		Path: cmp.Or(strings.TrimPrefix(e.GetPath(), v.top), "/"), Size: e.GetSize(), Mode: e.GetMode(), Target: e.GetLinkTarget(),
		UID: userID, GID: userID, Accessed: at, Modified: at, Changed: at,
	}
}

func (v *volume) stat(r *http.Request) (int, any, error) {
	reply, err := v.Stat(r.Context(), v.path)
	return http.StatusOK, v.entry(reply.GetEntry()), err
}

func (v *volume) list(r *http.Request) (int, any, error) {
	depth, err := numberIn(r, "depth")
	if err != nil {
		return 0, nil, err
	}
	found, err := listAll(r.Context(), v.Files, v.path, depth)
	entries := []volumeEntry{}
	for _, e := range found {
		entries = append(entries, v.entry(e))
	}
	return http.StatusOK, entries, err
}

func (v *volume) remove(r *http.Request) (int, any, error) {
	if v.path == v.top {
		return 0, nil, invalid("the top of a volume cannot be removed: destroy the volume")
	}
	_, err := v.RemoveAll(r.Context(), v.path)
	return 0, nil, err
}

func (v *volume) mkdir(r *http.Request) (int, any, error) {
	mode, err := numberIn(r, "mode")
	if err = cmp.Or(err, v.checkNew(r)); err != nil {
		return 0, nil, err
	}
	reply, err := v.Do(r.Context(), "mkdir", &sluice.FileRequest{Path: v.path, Mode: mode})
	return http.StatusCreated, v.entry(reply.GetEntry()), err
}

func (v *volume) write(r *http.Request) (int, any, error) {
	mode, err := numberIn(r, "mode")
	if err = cmp.Or(err, v.checkNew(r)); err != nil {
		return 0, nil, err
	}
	reply, err := v.Write(r.Context(), v.path, callerBody{r.Body}, fs.FileMode(mode))
	return http.StatusCreated, v.entry(reply.GetEntry()), err
}

// checkNew refuses a path that is taken, unless the request forces it.
func (v *volume) checkNew(r *http.Request) error {
	if force, _ := strconv.ParseBool(r.URL.Query().Get("force")); force {
		return nil
	}
	_, err := v.Stat(r.Context(), v.path)
	if hasRule(err, "no-such-file") {
		return nil
	}
	return cmp.Or(err, httpauth.Errorf(connect.CodeAlreadyExists, "something is at that path already: set force to replace it"))
}

func (v *volume) chmod(r *http.Request) (int, any, error) {
	var body struct{ UID, GID, Mode *uint32 }
	r.Body = http.MaxBytesReader(nil, r.Body, 1<<10)
	if err := readJSON(r, &body); err != nil {
		return 0, nil, err
	}
	for _, id := range []*uint32{body.UID, body.GID} {
		if err := checkOwner(strconv.Itoa(int(valueOr(id, userID)))); err != nil {
			return 0, nil, err
		}
	}
	status, entry, err := v.stat(r)
	if err != nil || body.Mode == nil {
		return status, entry, err
	}
	if err := v.setMode(r.Context(), *body.Mode); err != nil {
		return 0, nil, err
	}
	return v.stat(r)
}

func (v *volume) setMode(ctx context.Context, mode uint32) error {
	_, err := v.run(ctx, &sluice.Request{
		Session: v.session, Existing: true, Command: []string{"chmod", strconv.FormatUint(uint64(mode), 8), "--", v.path},
	})
	return err
}

// numberIn returns a parameter of the query, or zero if it has none.
func numberIn(r *http.Request, name string) (uint32, error) {
	n, err := strconv.ParseUint(cmp.Or(r.URL.Query().Get(name), "0"), 10, 31)
	if err != nil {
		return 0, invalid("%s is not a number from 0", name)
	}
	return uint32(n), nil
}
