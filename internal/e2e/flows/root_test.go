package flows_test

import (
	"testing"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/testutil/servertest"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
)

const noRootOnRequest = `package sluice.admission

deny contains "no root" if {
	input.request.labels.no_root
	input.request.root
}
`

func TestRootLastsAsLongAsItsSession(t *testing.T) {
	t.Parallel()
	options := servertest.Options(t)
	options.Config.Dispatch.Backends = []string{"gvisor", "local"}
	options.Config.Dispatch.Runsc = testenv.Tool(t, "runsc")
	options.PolicyDir = policy(t, noRootOnRequest, "[firecracker, gvisor, docker, local]", "[local, gvisor]")
	s := servertest.Start(t, options)
	k := newTalk(t, s)
	first := bash("sudo sh -c 'mkdir /app; chown 7 /app; rm /usr/bin/yes'; sleep 9999 &")
	first.Root, first.Login, first.Snapshot = true, "user", "changed"
	if got := k.run(first, "succeeded"); got.Backend != "gvisor" || !got.Grant.Root {
		t.Errorf("it ran on %s, with %v", got.Backend, got.Grant)
	}
	k.run(labelled(bash("true"), "no_root", "1"), "denied").wantReason("admission", "no root")

	const look, seen = `sudo stat -c %u /app; whoami; command -v yes; grep -lx sleep /proc/[0-9]*/comm | wc -l`, "7\nuser\n"
	withMemory, filesAlone := bash(look), bash(look)
	withMemory.Resume, filesAlone.Resume, filesAlone.MemoryMb = "changed", "changed", 512
	newTalk(t, s).prints(withMemory, seen+"1\n")
	if got := newTalk(t, s).prints(filesAlone, seen+"0\n"); !got.StateLost {
		t.Error("the fork of another size kept its memory")
	}

	plain := newTalk(t, s)
	if got := plain.run(new(sluice.Request), "succeeded"); got.Grant.Root {
		t.Error("root was granted unasked")
	}
	plain.run(&sluice.Request{Root: true}, "denied").wantReason("analysis", "root needs a back end")
	plain.run(&sluice.Request{Login: "other"}, "invalid").wantReason("session", "has login (the default)")
	plain.run(&sluice.Request{Login: "../etc"}, "invalid").wantReason("admission", "login is")
}
