package scan

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sluice-run/sluice/internal/scan"
)

func load(_ context.Context, dir string) (Policy, error) {
	actions := map[string]scan.Action{scan.Card: scan.Redact, scan.Email: scan.Allow, scan.Custom: scan.Block}
	policy := Policy{Decide: func(f scan.Finding) (scan.Action, error) { return actions[f.Category], nil }}
	switch dir {
	case "strict":
		policy.Detectors = []scan.Detector{{Class: "project", Words: []string{"heron"}}}
	case "missing":
		return Policy{}, errors.New("no such bundle")
	}
	return policy, nil
}

func execute(in io.Reader, out io.Writer, args ...string) (stderr string, err error) {
	var messages bytes.Buffer
	cmd := Command(load)
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(append([]string{}, args...))
	cmd.SetIn(in)
	cmd.SetOut(out)
	cmd.SetErr(&messages)
	err = cmd.Execute()
	return messages.String(), err
}

const input = "\uFEFFa@example.com 4111111111111111\r\nheron \xff"

func TestScan(t *testing.T) {
	for _, c := range []struct{ args, out, problem string }{
		{"", "\uFEFFa@example.com [REDACTED:card]\r\nheron \xff", ""},
		{"--all --policy strict", "\uFEFF[REDACTED:email] [REDACTED:card]\r\n[REDACTED:project] \xff", ""},
		{"--policy strict", "\uFEFFa@example.com [REDACTED:card]\r\n", "blocks the project at byte 35; --all masks it and goes on\nexit status 126"},
		{"--policy missing", "", "no such bundle"},
		{"app.log", "", "sluice scan < app.log"},
	} {
		var out bytes.Buffer
		problem, err := execute(iotest.OneByteReader(strings.NewReader(input)), &out, strings.Fields(c.args)...)
		if err != nil {
			problem += err.Error()
		}
		if out.String() != c.out || !strings.Contains(problem, c.problem) || c.problem == "" && problem != "" {
			t.Errorf("scan %s: got %q, %q", c.args, out.String(), problem)
		}
	}
}

func TestJSONListsFindingsWithoutValues(t *testing.T) {
	var out bytes.Buffer
	if _, err := execute(strings.NewReader(input), &out, "--json"); err != nil {
		t.Fatal(err)
	}
	var got []string
	for line := range bytes.Lines(out.Bytes()) {
		var f scan.Finding
		if err := json.Unmarshal(line, &f); err != nil {
			t.Fatal(err)
		}
		got = append(got, string(f.Action)+" "+input[f.Offset:f.Offset+f.Length])
	}
	if strings.Join(got, ", ") != "allow a@example.com, redact 4111111111111111" || strings.Contains(out.String(), "example") {
		t.Errorf("got %s", out.String())
	}
}

func TestAFailedReadReleasesNothingHeld(t *testing.T) {
	var out bytes.Buffer
	_, err := execute(io.MultiReader(strings.NewReader("card 4111 1111"), iotest.ErrReader(io.ErrClosedPipe)), &out)
	if !errors.Is(err, io.ErrClosedPipe) || out.String() != "card " {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
