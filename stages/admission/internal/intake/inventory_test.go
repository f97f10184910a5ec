package intake_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/testutil/simulation"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func refusedBy(err error) string {
	if refused, ok := errors.AsType[*sluice.Refusal](err); ok {
		return refused.Reasons[0].Rule
	}
	return ""
}

func TestAnObjectCannotBeDeletedUntilItsExecutionsEnd(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		// With no other stage, an execution stays unfinished.
		d.Start("first", []string{broker.Admission})
		d.Start("second", []string{broker.Admission})
		ctx, client := t.Context(), d.Client
		object, err := client.Upload(ctx, strings.NewReader("content"))
		if err != nil {
			t.Fatal(err)
		}
		naming := func() *sluice.Request {
			request := simulation.Program("exit 0")
			request.Files = []*sluicev1.File{{Path: "a", Content: &sluicev1.File_Object{Object: object}}}
			return request
		}
		d.Submit(simulation.Program("exit 0"))
		for _, id := range []string{d.Submit(naming()), d.Submit(naming())} {
			if _, err := client.Delete(ctx, object); refusedBy(err) != "in-use" {
				t.Fatalf("while %s waits: %v", id, err)
			}
			if _, err := client.Cancel(ctx, id); err != nil {
				t.Fatal(err)
			}
		}
		if deleted, err := client.Delete(ctx, object); err != nil || deleted.Size != 7 {
			t.Fatalf("deleted %v: %v", deleted, err)
		}
		if err := client.Download(ctx, object, io.Discard); refusedBy(err) != "not-found" {
			t.Errorf("a download: %v", err)
		}
		d.Run(naming(), "invalid")
		for name, rule := range map[string]string{object: "not-found", "*": "invalid", "a.>": "invalid", "": "invalid"} {
			if _, err := client.Delete(ctx, name); refusedBy(err) != rule {
				t.Errorf("deleting %q: %v", name, err)
			}
		}
		if notes := d.Notes("object"); len(notes) != 1 || notes[0].Details["object"] != object {
			t.Errorf("the audit log has %v", notes)
		}
	})
}

func TestTheInventoryListsEveryObjectOfTheTenantOnce(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.Start("admission", []string{broker.Admission})
		ctx, objects := t.Context(), d.Store.Objects
		err := errors.Join(
			objects.Put(ctx, broker.DefaultTenant, "a-stray", 100, []byte("chunk")),
			objects.Put(ctx, "other", "a-secret", 0, []byte("chunk")),
		)
		var want []string
		for range 501 {
			name, uploadErr := d.Client.Upload(ctx, strings.NewReader(""))
			want, err = append(want, name), errors.Join(err, uploadErr)
		}
		if err != nil {
			t.Fatal(err)
		}
		cut := io.MultiReader(bytes.NewReader(make([]byte, store.ChunkSize+1)), iotest.ErrReader(io.ErrClosedPipe))
		if _, err := d.Client.Upload(ctx, cut); !errors.Is(err, io.ErrClosedPipe) {
			t.Fatalf("an upload that is cut short: %v", err)
		}

		listed, err := d.Client.Objects(ctx)
		if err != nil || len(listed) == 0 {
			t.Fatal(err)
		}
		if stray := listed[0]; stray.Name != "a-stray" || stray.Complete || stray.Size != 105 {
			t.Errorf("the first is %v", stray)
		}
		slices.Sort(want)
		if !slices.EqualFunc(listed[1:], want, func(got *sluicev1.StoredObject, name string) bool { return got.Complete && got.Name == name }) {
			t.Errorf("%d objects are listed, want %d more than the first", len(listed), len(want))
		}
		if _, err := d.Client.Delete(ctx, "a-stray"); err != nil {
			t.Error(err)
		}
		if _, err := d.Client.Delete(ctx, "a-secret"); refusedBy(err) != "not-found" {
			t.Errorf("deleting another tenant's: %v", err)
		}
	})
}

func TestARequestThatCrossesADeletionDoesNotRun(t *testing.T) {
	simulation.Run(t, func(t *testing.T, d *simulation.Deployment) {
		d.Start("admission", []string{broker.Admission})
		object, err := d.Client.Upload(t.Context(), strings.NewReader("content"))
		request := simulation.Program("exit 0")
		request.Files = []*sluicev1.File{{Path: "a", Content: &sluicev1.File_Object{Object: object}}}
		id := d.Submit(request)
		if err := errors.Join(err, d.Store.Objects.Delete(t.Context(), broker.DefaultTenant, object)); err != nil {
			t.Fatal(err)
		}
		backend := simulation.NewBackend("gvisor")
		d.Start("rest", []string{broker.Analysis, broker.Dispatch, broker.DLP}, backend)
		if result := d.Ends(id, "error"); simulation.Rule(result) != "erased" || backend.Counts().Runs != 0 {
			t.Errorf("after %d runs, the result is %v", backend.Counts().Runs, result)
		}
	})
}
