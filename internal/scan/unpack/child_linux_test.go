package unpack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

func zstdOf(t *testing.T, text string, flags ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "zstd"), flags...)
	cmd.Stdin = strings.NewReader(text)
	return string(must(cmd.Output()))
}

// outcome returns all the text of a file, with each reason in brackets.
func outcome(ctx context.Context, u *Unpacker, file string) (string, error) {
	var out bytes.Buffer
	_, err := u.Walk(ctx, "f", strings.NewReader(file), int64(len(file)), func(p Part) error {
		if p.Text == nil {
			fmt.Fprintf(&out, "[%s]", string(p.Opaque))
			return nil
		}
		_, err := io.Copy(&out, p.Text)
		return err
	})
	return out.String(), err
}

func TestTextAndCommonArchivesNeedNoChild(t *testing.T) {
	u := New(Limits{})
	for _, file := range []string{"text", "\x89PNG", gzipOf("", tarOf("a.zip", zipOf(nil, "word/document.xml", "<p>text</p>")))} {
		must(outcome(t.Context(), u, file))
	}
	if len(u.idle) > 0 {
		t.Error("a child was started")
	}
}

func TestAChildHasLimitsAndNothingOfItsParent(t *testing.T) {
	t.Setenv("A_CREDENTIAL", "secret")
	open := must(os.Create(filepath.Join(t.TempDir(), "credential")))
	defer open.Close()
	u, file := New(Limits{CPU: 30 * time.Second}), zstdOf(t, "text")
	must(outcome(t.Context(), u, file))
	c := must(u.takeChild())
	defer c.stop()
	proc := fmt.Sprintf("/proc/%d/", c.cmd.Process.Pid)
	if env := string(must(os.ReadFile(proc + "environ"))); env != "GOMAXPROCS=1\x00" {
		t.Errorf("its environment is %q", env)
	}
	for _, fd := range must(filepath.Glob(proc + "fd/*")) {
		if target, _ := os.Readlink(fd); target == open.Name() {
			t.Errorf("it has %s open", target)
		}
	}
	limits := regexp.MustCompile(`(?s)cpu time +3[01] +3[01] .*core file size +0 +0 .*address space +\d+ +\d+ `)
	testenv.Await(t, 10*time.Second, "the child's limits", func() bool { return limits.Match(must(os.ReadFile(proc + "limits"))) })
}

func TestAChildEndsWhenItIsIdle(t *testing.T) {
	t.Parallel()
	u := New(Limits{})
	must(outcome(t.Context(), u, zstdOf(t, "text")))
	proc := fmt.Sprintf("/proc/%d", u.idle[0].cmd.Process.Pid)
	testenv.Await(t, 30*time.Second, "the end of the child", func() bool {
		_, err := os.Stat(proc)
		return err != nil
	})
	if got := must(outcome(t.Context(), u, zstdOf(t, "again"))); got != "again" {
		t.Errorf("the next file gave %q", got)
	}
}

func TestRunningOutOfMemoryCostsOneFile(t *testing.T) {
	u := New(Limits{Memory: 400 << 20})
	if got := must(outcome(t.Context(), u, zstdOf(t, "text", "--long=29"))); got != "[limit]" {
		t.Errorf("a window of 512 MiB gave %q", got)
	}
	if got := must(outcome(t.Context(), u, zstdOf(t, "text"))); got != "text" {
		t.Errorf("the next file gave %q", got)
	}
}

func TestFilesShareTheLimitOnTime(t *testing.T) {
	u, file := New(Limits{CPU: time.Microsecond}), zstdOf(t, "text")
	var got []string
	for _, file := range []string{file, file, "plain"} {
		got = append(got, must(outcome(t.Context(), u, file)))
	}
	if want := []string{"text", "[limit]", "plain"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBombsShareTheLimitOnBytes(t *testing.T) {
	const limit = 1 << 20
	text := strings.Repeat("a", limit*9/10)
	for _, bomb := range []string{gzipOf("", gzipOf("", text)), zstdOf(t, text)} {
		u, total := New(Limits{Bytes: limit}), 0
		for i := range 20 {
			got := must(outcome(t.Context(), u, bomb))
			total += len(got)
			if strings.HasSuffix(got, "[limit]") != (i > 0) {
				t.Errorf("bomb %d ends in %q", i, got[max(len(got)-20, 0):])
			}
		}
		if total > 2*limit {
			t.Errorf("%d bytes were unpacked", total)
		}
		if got := must(outcome(t.Context(), u, gzipOf("", "ordinary"))); got != "ordinary" {
			t.Errorf("an ordinary file after the bombs gave %q", got)
		}
	}
}

func TestAWalkEndsWithItsContext(t *testing.T) {
	text := strings.Repeat("a", 4<<20)
	for _, file := range []string{gzipOf("", text), zstdOf(t, text)} {
		ctx, cancel := context.WithCancel(t.Context())
		u := New(Limits{})
		var read int64
		_, err := u.Walk(ctx, "f", strings.NewReader(file), int64(len(file)), func(p Part) error {
			cancel()
			read += must(io.Copy(io.Discard, p.Text))
			return nil
		})
		cancel()
		if !errors.Is(err, context.Canceled) || read > 1<<20 || len(u.idle) > 0 {
			t.Errorf("got %v after %d bytes, with %d children left", err, read, len(u.idle))
		}
	}
}

func TestWalksAtOnceKeepTheirFilesApart(t *testing.T) {
	u := New(Limits{})
	var walks sync.WaitGroup
	for i := range 8 {
		text := fmt.Sprint("file ", i)
		file := zstdOf(t, zstdOf(t, text))
		walks.Go(func() {
			if got, err := outcome(t.Context(), u, file); got != text || err != nil {
				t.Errorf("%s gave %q, %v", text, got, err)
			}
		})
	}
	walks.Wait()
}
