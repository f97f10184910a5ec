package console

import (
	"bytes"
	"context"
	"slices"

	"connectrpc.com/connect"
	"github.com/rogpeppe/go-internal/diff"

	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	"github.com/sluice-run/sluice/policies"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// A draft is a policy as the editor has it: text by path.
type draft struct {
	Digest string            `json:"digest"`
	Files  map[string]string `json:"files"`
}

// pack returns the archive of a draft, and what the server will read from it.
func (d draft) pack() (archive []byte, bundle policies.Bundle, err error) {
	bundle = policies.Bundle{}
	for name, text := range d.Files {
		bundle[name] = []byte(text)
	}
	if archive, err = bundle.Pack(); err == nil {
		bundle, err = policies.Unpack(bytes.NewReader(archive))
	}
	if err != nil {
		return nil, nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	for name := range d.Files {
		if bundle[name] == nil {
			return nil, nil, httpauth.Errorf(connect.CodeInvalidArgument,
				"%q would be left out: a policy's files are NAME.rego, data.yaml and data.json, at plain relative paths", name)
		}
	}
	return archive, bundle, nil
}

// packDraft returns the archive of the draft in a request's body.
func packDraft(body []byte) ([]byte, error) {
	var given draft
	if err := decode(body, &given); err != nil {
		return nil, err
	}
	archive, _, err := given.pack()
	return archive, err
}

// fetch returns the revision that a request's digest names.
func fetch(ctx context.Context, admin adminapi.Client, body []byte) (given draft, stored policies.Bundle, err error) {
	if err := decode(body, &given); err != nil {
		return given, nil, err
	}
	packed, err := admin.GetPolicy(ctx, &adminv1.Ref{Digest: given.Digest})
	if err == nil {
		stored, err = policies.Unpack(bytes.NewReader(packed.Bundle))
	}
	return given, stored, err
}

func getPolicy(ctx context.Context, admin adminapi.Client, body []byte) (any, error) {
	_, bundle, err := fetch(ctx, admin, body)
	revision := draft{bundle.Digest(), map[string]string{}}
	for name, content := range bundle {
		revision.Files[name] = string(content)
	}
	return revision, err
}

// diffPolicy returns a patch for each file in which a draft differs from a revision.
func diffPolicy(ctx context.Context, admin adminapi.Client, body []byte) (any, error) {
	given, was, err := fetch(ctx, admin, body)
	if err != nil {
		return nil, err
	}
	_, now, err := given.pack()
	patches := draft{was.Digest(), map[string]string{}}
	for _, name := range slices.Concat(was.Paths(), now.Paths()) {
		if patch := diff.Diff("was", was[name], "now", now[name]); patch != nil {
			patches.Files[name] = string(patch[bytes.Index(patch, []byte("@@")):])
		}
	}
	return patches, err
}
