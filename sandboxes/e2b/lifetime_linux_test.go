package e2b_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/provider/providertest"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
	"github.com/sluice-run/sluice/sandboxes/sandboxtest"
)

func (c *cloud) instances() (ids []string) {
	for _, m := range c.fleet.List() {
		ids = append(ids, m.ID)
	}
	return ids
}

func TestLeaks(t *testing.T) {
	c := newCloud(t)
	sandboxtest.Leaks(t, c.opener().Backend(t, hosted.Config{}), 28, func() []string {
		left := c.instances()
		if len(left) == 0 {
			c.Cut() // the idle connections
		}
		return left
	})
}

func TestCrash(t *testing.T) {
	// The worker is a copy of this test, and must use the first one's stand-in.
	const urlVariable, keyVariable = "SLUICE_TEST_E2B_URL", "SLUICE_TEST_E2B_KEY"
	c := &cloud{Server: &standin.Server{URL: os.Getenv(urlVariable)}, keyFile: os.Getenv(keyVariable)}
	if c.URL == "" {
		c = newCloud(t)
		t.Setenv(urlVariable, c.URL)
		t.Setenv(keyVariable, c.keyFile)
	}
	sandboxtest.Crash(t,
		func(dir string) sandboxes.Backend { return c.opener().Backend(t, hosted.Config{StateDir: dir}) },
		func(string) []string { return c.instances() })
}

func TestWhatAFailedCallLeavesIsDeleted(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	backend := c.opener().Backend(t, hosted.Config{})
	living := providertest.Start(t, backend, providertest.Spec())
	spared := c.instances()
	cleared := func(what string, created int) {
		t.Helper()
		providertest.Await(t, what, func() bool { return c.fleet.Created() == created && slices.Equal(c.instances(), spared) })
	}

	c.LoseReply(route("POST", "/v2/sandboxes"), 1)
	if _, err := backend.Start(t.Context(), providertest.Spec()); !errors.Is(err, sandboxes.ErrUnavailable) {
		t.Errorf("a lost reply gave %v", err)
	}
	cleared("the instance of a lost reply to go", 2)

	ctx, cancel := context.WithCancel(t.Context())
	c.Fail(route("POST", "/v2/sandboxes"), 1, func(w http.ResponseWriter, r *http.Request) { cancel(); c.create(w, r) })
	if _, err := backend.Start(ctx, providertest.Spec()); !errors.Is(err, context.Canceled) {
		t.Errorf("a canceled start gave %v", err)
	}
	cleared("the instance of a canceled start to go", 3)

	box := providertest.Start(t, backend, providertest.Spec())
	c.Down()
	if err := box.Close(); err == nil {
		t.Error("Close hid that the instance was left")
	}
	c.Up()
	if err := backend.Sweep(t.Context()); err != nil {
		t.Error(err)
	}
	cleared("the instance of a failed delete to go", 4)
	providertest.Prints(t, living, "echo alive", "alive\n")
}

func TestAnotherHostsInstanceIsSweptOnlyPastItsDeadline(t *testing.T) {
	c := newCloud(t)
	for id, tags := range map[string]map[string]string{
		"expired":    {"sluice": "1", "sluice-expires": strconv.FormatInt(time.Now().Add(-time.Hour).Unix(), 10)},
		"just-ended": {"sluice": "1", "sluice-expires": strconv.FormatInt(time.Now().Unix(), 10)},
		"no-date":    {"sluice": "1"},
		"not-ours":   {"sluice-expires": "1"},
	} {
		m, err := c.fleet.Create(standin.Order{ID: id, Tags: tags, Data: &vm{}})
		if err != nil {
			t.Fatal(err)
		}
		m.Pause()
	}
	err := c.opener().Backend(t, hosted.Config{}).Sweep(t.Context())
	if left := fmt.Sprint(slices.Sorted(slices.Values(c.instances()))); err != nil || left != "[just-ended no-date not-ours]" {
		t.Errorf("got %v, and left %s", err, left)
	}
}

func TestARenewalAsksForTheLease(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	// The stand-in keeps the instance meanwhile, however slow this machine is.
	renewals := make(chan int, 1000)
	c.Fail(route("POST", "/timeout"), cap(renewals), func(w http.ResponseWriter, r *http.Request) {
		s, _ := read(w, r)
		renewals <- s.Timeout
	})
	c.Fail(route("POST", "/v2/sandboxes"), cap(renewals), func(w http.ResponseWriter, r *http.Request) {
		c.create(w, r)
		for _, m := range c.fleet.List() {
			m.SetLifetime(0)
		}
	})
	providertest.Start(t, c.opener().Backend(t, hosted.Config{LeaseSeconds: 3}), providertest.Spec())
	providertest.Await(t, "a renewal", func() bool { return len(renewals) > 0 })
	if seconds := <-renewals; seconds != 3 {
		t.Errorf("it asked for %d seconds", seconds)
	}
}

func TestAPauseKeepsProcessesEvenIfItsRepliesAreLost(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	box := providertest.Start(t, c.opener().Backend(t, hosted.Config{}), providertest.Spec())
	m, pauser := c.fleet.List()[0], box.(sandboxes.Pauser)
	_, err := box.(sandboxes.Session).Turn(t.Context(), sandboxes.Command{Language: "bash", Code: []byte("sleep 9999 & echo $! >pid")})
	check(t, err)
	const alive = `kill -0 "$(cat pid)" && echo alive`

	c.LoseReply(route("POST", "/pause"), 1)
	if err := pauser.Pause(t.Context()); err != nil || !m.Paused() {
		t.Fatalf("Pause gave %v", err)
	}
	c.LoseReply(route("POST", "/connect"), 1)
	if err := pauser.Unpause(t.Context()); err != nil || m.Ends().IsZero() {
		t.Fatalf("Unpause gave %v, and the instance ends at %v", err, m.Ends())
	}
	providertest.Prints(t, box, alive, "alive\n")

	c.LoseReply(route("POST", "/pause"), 3)
	if err := pauser.Pause(t.Context()); err == nil || m.Paused() {
		t.Fatalf("with no reply at all Pause gave %v, or left the instance paused", err)
	}
	providertest.Prints(t, box, alive, "alive\n")
}
