// Package operate tests Sluice as it is run in production: on a cluster, watched, backed up and deployed.
package operate

import (
	"bytes"
	"context"
	"flag"
	"os"
	"os/exec"
	"testing"
	"time"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

var everyFault = flag.Bool("faults", false, "also partition and freeze the leader, and lose two nodes, which takes over a minute")

// patience bounds every wait. No test that passes comes near it.
const patience = 3 * time.Minute

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Await(t, patience, what, holds)
}

// command runs the real program, and returns all that it printed and its exit code.
func command(t *testing.T, args ...string) (string, int) {
	t.Helper()
	var out bytes.Buffer
	cmd := exec.CommandContext(within(t), testenv.Sluice(t), args...)
	cmd.Env = append(os.Environ(), "SLUICE_SERVER=", "SLUICE_CREDENTIALS=", "SLUICE_DATA="+t.TempDir())
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), cmd.ProcessState.ExitCode()
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	out, code := command(t, args...)
	if code != 0 {
		t.Fatalf("sluice %q exited with %d:\n%s", args, code, out)
	}
	return out
}

// softLimits lets a server that is not in development mode run on a host that delegates no cgroup.
const softLimits = "package sluice.admission\n\naccept_soft_limits := true\n"

// joining returns the options of a process that runs stages on other servers.
func joining(t *testing.T, remote broker.Remote, stages ...string) server.Options {
	options := servertest.Options(t)
	options.Listen, options.Remote, options.Stages = "", remote, stages
	options.PolicyDir = servertest.Policy(t, map[string]string{"soft.rego": softLimits})
	return options
}

func echo(id, text string) *sluice.Request {
	return &sluice.Request{Id: id, Command: []string{"echo", text}}
}

// finish sends a request until it has a final result, as a client must when a node can be lost.
func finish(t *testing.T, client *sluice.Client, request *sluice.Request) (result *sluice.Result) {
	t.Helper()
	eventually(t, "a result for "+request.Id, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var err error
		result, err = client.Run(ctx, request)
		return err == nil && result.FinishedAt != nil
	})
	return result
}

func mustEcho(t *testing.T, client *sluice.Client, id, text string) *sluice.Result {
	t.Helper()
	result := finish(t, client, echo(id, text))
	if result.Status.Name() != "succeeded" || result.Stdout != text+"\n" {
		t.Fatalf("%s ended as %s with %q: %v", id, result.Status.Name(), result.Stdout, result.Reasons)
	}
	return result
}
