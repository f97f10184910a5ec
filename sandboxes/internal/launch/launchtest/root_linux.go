package launchtest

import (
	"testing"
	"time"

	"github.com/sluice-run/sluice/sandboxes"
)

// Sudo reports the median time of a turn that runs a command as root, beside one that runs it as the user.
func (open Opener) Sudo(b *testing.B) {
	s, err := open.Open(b, b.TempDir(), nil).Start(b.Context(), sandboxes.Spec{Limits: Limits, Root: true})
	must(b, err)
	var asRoot, asUser []time.Duration
	for b.Loop() {
		for range 11 {
			asRoot = append(asRoot, turn(b, s.(sandboxes.Session), "bash", "sudo id -u", "0\n"))
			asUser = append(asUser, turn(b, s.(sandboxes.Session), "bash", "id -u", "1000\n"))
		}
	}
	report(b, Peer{Name: "user"}, median(asRoot), median(asUser))
}
