package flows_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-run/sluice/internal/config"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
)

func TestNothingLeavesWhileDLPIsDown(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.Stages = []string{broker.Admission, broker.Analysis, broker.Dispatch}
	options.Config.Dispatch.DLPWait = config.Duration(time.Millisecond)
	s := servertest.Start(t, options)

	printing := bash("echo $((111111 * 111111))")
	saving := bash("echo $((111111 * 111111)) > note.txt")
	saving.Artifacts = []string{"note.txt"}
	for _, o := range []outcome{run(t, s, printing, "error"), run(t, s, saving, "error")} {
		o.wantOutput("")
		o.wantReason("dlp", "withheld")
		if len(o.Artifacts) > 0 {
			t.Errorf("artifacts: %v", o.Artifacts)
		}
	}
	wantHidden(t, "the data folder", stored(t, s), "no decision", "12345654321")
}

func TestAnotherDLPReplicaTakesOverInsideASecret(t *testing.T) {
	t.Parallel()
	// The program waits on this server, with half of its secret written, until the replica has changed.
	changed := make(chan struct{})
	barrier := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-changed:
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(barrier.Close)
	address := barrier.Listener.Addr().String()

	options := servertest.Options(t)
	options.Stages = []string{broker.Admission, broker.Analysis, broker.Dispatch}
	options.PolicyDir = policy(t, blockOnRequest, " hosts: []", fmt.Sprintf(" hosts: [%q]", address))
	configure(t, &options, fmt.Sprintf("egress: {private_hosts: [%q]}", address))
	s := servertest.Start(t, options)
	first := servertest.Start(t, s.Join(broker.DLP))

	request := python(emit + fmt.Sprintf(`import os, urllib.request
os.write(1, ("one\nkey " + token[:20]).encode())
urllib.request.urlopen(%q)
os.write(1, (token[20:] + "\ntwo\n").encode())`, barrier.URL))
	request.Network = []string{address}
	change := sync.OnceFunc(func() {
		first.Close()
		servertest.Start(t, s.Join(broker.DLP))
		close(changed)
	})
	o := run(t, s, request, "succeeded", func(output string) {
		if strings.HasPrefix(output, "one\n") {
			change()
		}
	})
	o.wantOutput("one\nkey " + maskedToken + "\ntwo\n")
	if len(o.Redactions) != 1 || o.Redactions[0].Count != 1 {
		t.Errorf("redactions: %v", o.Redactions)
	}
}
