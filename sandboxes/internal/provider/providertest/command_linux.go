package providertest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/sandboxes/hosted"
	"github.com/sluice-run/sluice/sandboxes/internal/standin"
)

// RunsFromConfiguration uses the back end as an operator would: with the real
// program, the settings in YAML, and the key in its usual variable.
func (s Subject) RunsFromConfiguration(t *testing.T, name, settings, variable, key string) {
	dir := t.TempDir()
	policy, config := filepath.Join(dir, "policy"), filepath.Join(dir, "sluice.yaml")
	sluice := func(args ...string) []byte {
		t.Helper()
		var stderr bytes.Buffer
		cmd := exec.CommandContext(t.Context(), testenv.Sluice(t), args...)
		cmd.Env, cmd.Stderr = []string{variable + "=" + key, "HOME=" + os.Getenv("HOME"), "XDG_DATA_HOME=" + dir}, &stderr
		out, err := cmd.Output()
		if err != nil || strings.Contains(string(out)+stderr.String(), key) {
			t.Fatalf("sluice %s: %v\n%s%s", args[0], err, out, &stderr)
		}
		return out
	}
	sluice("policy", "init", policy)
	data, err := os.ReadFile(policy + "/data.yaml")
	if err == nil {
		err = errors.Join(
			os.WriteFile(policy+"/data.yaml", bytes.Replace(data, []byte("order: [firecracker,"), []byte("order: ["+name+","), 1), 0o600),
			os.WriteFile(config,
				fmt.Appendf(nil, "dispatch:\n  backends: [%s]\n  state_dir: %s/state\n  %[1]s: {%[3]s}\n", name, dir, settings), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}

	var result struct{ Status, Stdout, Backend string }
	out := sluice("run", "--json", "--config", config, "--policy", policy, "--lang", "python", "-c", "print(6 * 7)")
	if json.Unmarshal(out, &result) != nil || result.Status != "succeeded" || result.Stdout != "42\n" || result.Backend != name {
		t.Errorf("got %s", out)
	}
	if made, left := s.Fleet.Created(), len(s.Fleet.List()); made != 1 || left != 0 {
		t.Errorf("it made %d instances, and left %d", made, left)
	}
}

// KeepsKeyOut searches an instance's files, environments and argument lists, as its root.
func (s Subject) KeepsKeyOut(t *testing.T, key string) {
	Prints(t, Start(t, s.Open.Backend(t, hosted.Config{}), Spec()), "echo ran", "ran\n")
	var found bytes.Buffer
	p, err := s.Fleet.List()[0].Start(standin.Command{
		Args: []string{
			"sh", "-c", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find /tmp /workspace /home -type f -exec cat {} +",
		}, Stdout: &found,
	})
	if err != nil {
		t.Fatal(err)
	}
	p.Stdin.Close()
	p.Wait()
	if has := func(text string) bool { return strings.Contains(found.String(), text) }; has(key) || !has("sluice-agent\x00relay") {
		t.Error("the key is in the instance, or the search did not see the agent")
	}
}
