package e2b

import (
	"bytes"
	"context"
	"errors"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-run/sluice/sandboxes/internal/provider"
	"github.com/sluice-run/sluice/sandboxes/internal/rest"
)

// daemonPort is that of envd, which runs commands and moves files in an instance.
const daemonPort = "49983"

type instance struct {
	driver *driver
	id     string
	// daemon has the instance's own token, and never the API key.
	daemon atomic.Pointer[rest.Client]
}

func (i *instance) reach(a access) error {
	base, err := i.driver.daemonURL(a)
	if err != nil {
		return err
	}
	i.daemon.Store(&rest.Client{
		Base: base, Secrets: []string{a.EnvdAccessToken},
		Header: http.Header{"X-Access-Token": {a.EnvdAccessToken}, "E2b-Sandbox-Id": {i.id}, "E2b-Sandbox-Port": {daemonPort}},
		Classify: func(e *rest.Error) error {
			// Only the error's text tells this from a daemon that is not listening yet.
			if e.Status == http.StatusBadGateway && strings.Contains(e.Message, "was not found") {
				return provider.ErrGone
			}
			return nil
		},
	})
	return nil
}

// ID implements [provider.Instance].
func (i *instance) ID() string { return i.id }

// Upload implements [provider.Instance]. Every version of envd takes a form.
func (i *instance) Upload(ctx context.Context, path string, content []byte) error {
	body := bytes.NewBuffer(make([]byte, 0, len(content)+1024))
	form := multipart.NewWriter(body)
	file, err := form.CreateFormFile("file", path)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, form.Close()); err != nil {
		return err
	}
	_, err = i.daemon.Load().Do(ctx, rest.Request{
		Method: http.MethodPost, Path: "/files", Query: url.Values{"path": {path}, "username": {"root"}},
		Header: http.Header{"Content-Type": {form.FormDataContentType()}}, Body: body.Bytes(), Repeatable: true,
	}, nil)
	return err
}

// Extend implements [provider.Extender].
func (i *instance) Extend(ctx context.Context, lifetime time.Duration) error {
	return i.control(ctx, "/sandboxes/"+i.id+"/timeout", map[string]any{"timeout": int(lifetime.Seconds())}, nil)
}

// Pause implements [provider.Pauser].
func (i *instance) Pause(ctx context.Context) error {
	err := i.control(ctx, "/sandboxes/"+i.id+"/pause", map[string]any{"memory": true}, nil)
	if rest.Status(err) == http.StatusConflict { // it is paused already
		return nil
	}
	return err
}

// Resume implements [provider.Pauser].
func (i *instance) Resume(ctx context.Context, lifetime time.Duration) error {
	var reply access
	if err := i.control(ctx, "/v2/sandboxes/"+i.id+"/connect", map[string]any{"timeout": int(lifetime.Seconds())}, &reply); err != nil {
		return err
	}
	return i.reach(reply)
}

func (i *instance) control(ctx context.Context, path string, body, reply any) error {
	_, err := i.driver.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: path, JSON: body, Repeatable: true}, reply)
	return err
}
