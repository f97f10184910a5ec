package operate

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/nats/broker"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	"github.com/sluice-run/sluice/internal/testutil/clustertest"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
)

// One server's data goes to a cluster, and from there into a new data folder.
func TestBackUpAndRestore(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t)
	options, held := openFolder(t, "testdata/data/format-1")
	options.Stages = []string{broker.Admission}
	source, dir := servertest.Start(t, options), t.TempDir()
	first, second := filepath.Join(dir, "first.zip"), filepath.Join(dir, "second.zip")
	large := make([]byte, 9<<20) // More than the server sends before it waits for an acknowledgement.
	rand.Read(large)
	object, err := source.Client.Upload(within(t), bytes.NewReader(large))
	check(t, err)
	local := []string{"--server", source.URL(), "--data", source.DataDir}
	succeed(t, append([]string{"backup", first}, local...)...)
	status, err := adminapi.New(source.Admin).GetStatus(within(t), &adminv1.Empty{})
	check(t, err)
	held.AuditKey += " " + status.AuditKey

	whole, err := os.ReadFile(first)
	check(t, err)
	flipped := bytes.Clone(whole)
	flipped[len(flipped)/2]++
	for name, content := range map[string][]byte{"cut": whole[:len(whole)-100], "flipped": flipped} {
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	for want, args := range map[string][]string{
		"replaces nothing": append([]string{"backup", first}, local...),
		"may not do that": {
			"backup", second, "--server", source.URL(), "--credentials",
			filepath.Join(broker.CredentialsDir(source.DataDir), "dlp.login"),
		},
		"is there already": {"restore", first, "--server", source.URL(), "--credentials", broker.CredentialsDir(source.DataDir)},
		"cut short":        append([]string{"restore", filepath.Join(dir, "cut")}, c.Flags()...),
		"checksum error":   append([]string{"restore", filepath.Join(dir, "flipped")}, c.Flags()...),
	} {
		if out, code := command(t, args...); code == 0 || !strings.Contains(out, want) {
			t.Errorf("want %q, got exit %d: %s", want, code, out)
		}
	}
	source.Close()

	if out := succeed(t, append([]string{"restore", first}, c.Flags()...)...); !strings.Contains(out, "1 unfinished execution ended") {
		t.Error(out)
	}
	onCluster := timeless(t)
	onCluster.Listen, onCluster.Remote = "", c.Remote
	stages := servertest.Start(t, onCluster)
	client := sluice.New(servertest.Connect(t, c.As("default"), "client"), "default")
	operator := servertest.Connect(t, c.Remote, adminapi.Admin)
	if result := expect(t, "interrupted")(client.Wait(within(t), "queued")); result.Reasons[0].Rule != "restored" || result.Stdout != "" {
		t.Errorf("what was queued: %v", result)
	}
	mustEcho(t, client, "on-the-cluster", "new")
	// The restored policy is from before volumes, and grants none.
	succeed(t, append([]string{"policy", "push", servertest.Policy(t, map[string]string{"soft.rego": softLimits})}, c.Flags()...)...)
	volume := []*sluice.Mount{{Name: "kept", Path: "v", Write: true}}
	expect(t, "succeeded")(finish(t, client, &sluice.Request{Command: []string{"sh", "-c", "echo kept >v/file"}, Volumes: volume}), nil)
	eventually(t, "three copies of every stream", func() bool {
		status, err = adminapi.New(operator).GetStatus(within(t), &adminv1.Empty{})
		return err == nil && !slices.ContainsFunc(status.Streams, func(s *adminv1.Stream) bool { return s.Current != 3 })
	})
	held.AuditKey += " " + status.AuditKey
	held.Policy = status.Policy
	succeed(t, append([]string{"backup", second}, c.Flags()...)...)
	stages.Close()

	last := timeless(t)
	succeed(t, "restore", second, "--data", last.DataDir)
	restored := servertest.Start(t, last)
	checkContents(t, restored.Client, restored.Admin, held)
	expect(t, "succeeded")(restored.Client.Wait(within(t), "on-the-cluster"))
	if read := finish(t, restored.Client, &sluice.Request{Command: []string{"cat", "v/file"}, Volumes: volume}); read.Stdout != "kept\n" {
		t.Errorf("the volume: %v", read)
	}
	var downloaded bytes.Buffer
	check(t, restored.Client.Download(within(t), object, &downloaded))
	if !bytes.Equal(downloaded.Bytes(), large) {
		t.Error("the large object has changed")
	}
}
