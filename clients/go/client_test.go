package sluice_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
)

func TestClient(t *testing.T) {
	server := servertest.Start(t, servertest.Options(t))
	client, ctx := server.Client, t.Context()

	t.Run("the example", func(t *testing.T) {
		t.Setenv("SLUICE_SERVER", server.URL())
		file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		stdout := os.Stdout
		os.Stdout = file
		Example()
		os.Stdout = stdout
		if got, err := os.ReadFile(file.Name()); err != nil || string(got) != "42\nsucceeded 0\n" {
			t.Errorf("%q, %v", got, err)
		}
	})
	t.Run("a slow reader gets each event once and in order", func(t *testing.T) {
		request := &sluice.Request{
			Language: "python",
			Code:     "import time\nfor i in range(300):\n    print('a line', flush=True)\n    time.sleep(0.003)",
		}
		var output bytes.Buffer
		var last *sluice.Event
		result, err := client.Stream(ctx, request, func(event *sluice.Event) error {
			if last == nil {
				if _, err := client.Wait(ctx, request.Id); err != nil {
					return err
				}
			}
			if event.Seq != last.GetSeq()+1 {
				t.Errorf("event %d follows %d", event.Seq, last.GetSeq())
			}
			last = event
			_, err := output.Write(event.Data)
			return err
		})
		if err != nil || output.String() != strings.Repeat("a line\n", 300) || last.Type != "end" || last.Status != result.Status {
			t.Errorf("%d bytes, then %v, %v", output.Len(), last, err)
		}
	})
	t.Run("a slow reader catches up while the program is silent", func(t *testing.T) {
		request := &sluice.Request{Language: "python", Timeout: durationpb.New(2 * time.Minute),
			Code: "import time\nfor i in range(300):\n    print('a line', flush=True)\n    time.sleep(0.003)\ntime.sleep(600)"}
		want, output := strings.Repeat("a line\n", 300), ""
		result, err := client.Stream(ctx, request, func(event *sluice.Event) (err error) {
			for stalled := event.Seq == 1; stalled; time.Sleep(50 * time.Millisecond) {
				sofar, err := client.Get(ctx, request.Id)
				stalled = err == nil && sofar.Stdout != want && !sofar.Status.Final()
			}
			output += string(event.Data)
			if output == want && len(event.Data) > 0 {
				_, err = client.Cancel(ctx, request.Id)
			}
			return err
		})
		if err != nil || output != want || result.Status.Name() != "canceled" {
			t.Errorf("%d bytes, then %v, %v", len(output), result.GetStatus(), err)
		}
	})
	t.Run("a caller that stops waiting does not cancel", func(t *testing.T) {
		request := &sluice.Request{Language: "python", Code: "import time\nprint('up', flush=True)\ntime.sleep(600)"}
		waiting, stop := context.WithCancel(ctx)
		defer stop()
		if _, err := client.Stream(waiting, request, func(*sluice.Event) error { stop(); return nil }); !errors.Is(err, context.Canceled) {
			t.Error(err)
		}
		if result, err := client.Get(ctx, request.Id); err != nil || result.Status.Name() != "running" {
			t.Errorf("%v, %v", result, err)
		}
		if _, err := client.Cancel(ctx, request.Id); err != nil {
			t.Error(err)
		}
	})
	t.Run("an id with no execution is a result", func(t *testing.T) {
		for id, want := range map[string]string{"unknown": "not_found", "a.b": "invalid", "a/b": "invalid"} {
			if result, err := client.Follow(ctx, id, nil); err != nil || result.Status.Name() != want {
				t.Errorf("%s: %v, %v", id, result, err)
			}
		}
	})
	t.Run("a source that is cut short is not sealed", func(t *testing.T) {
		if _, err := client.Upload(ctx,
			io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Error(err)
		}
	})
}
