package flows_test

import (
	"crypto/rand"
	"errors"
	"io"
	"slices"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/adminapi"
	adminv1 "github.com/sluice-run/sluice/proto/sluice/admin/v1"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

func closing(k talk) {
	var waiting *sluice.Result
	k.run(bash("touch old; echo started; sleep 600"), "canceled", func(string) {
		waiting = k.submit(bash("touch late"))
		k.close()
	}).wantReason("session", "was closed")
	k.ends(waiting.Id, "canceled")
	if afresh := k.prints(bash(list), ""); afresh.Turn != 1 {
		k.t.Errorf("the new session began at turn %d", afresh.Turn)
	}
	other := newTalk(k.t, k.s)
	other.run(labelled(bash("true"), "bound", "per_tenant", "value", "1"), "denied").wantReason("admission", "settings.sessions.per_tenant")
	k.run(labelled(bash("true"), "bound", "per_tenant", "value", "1"), "succeeded")
	k.close()
	_, err := k.s.Client.CloseSession(k.t.Context(), k.name)
	if refusal, ok := errors.AsType[*sluice.Refusal](err); !ok || refusal.Status.Name() != "not_found" {
		k.t.Errorf("closing twice: %v", err)
	}
	k.audited("opened", "closed")
}

func costInTheBackground(k talk) {
	first := k.run(&sluice.Request{Command: []string{"bash", "-c", `(while [ ! -e go ]; do sleep 0.05; done; python3 -c 'import time
while time.process_time() < 0.5: pass'; touch done) >/dev/null 2>&1 &`}}, "succeeded")
	if first.SoftLimits {
		k.t.Skip("only a cgroup counts this")
	}
	spent := k.run(&sluice.Request{Files: []*sluicev1.File{{Path: "go", Content: new(sluicev1.File_Text)}}}, "succeeded").Usage.CpuSeconds
	// No turn has a program, so none has CPU time of its own.
	soon(k.t, "the job has ended", func() bool {
		o := k.run(&sluice.Request{Artifacts: []string{"done"}}, "succeeded")
		spent += o.Usage.CpuSeconds
		return len(o.Artifacts) == 1
	})
	if spent < 0.4 {
		k.t.Errorf("half a second of CPU time was counted as %v", spent)
	}
}

func forks(k talk) {
	saving := func(r *sluice.Request) *sluice.Request {
		r.Snapshot = k.name
		return r
	}
	if failed := k.run(saving(&sluice.Request{Command: []string{"false"}, MemoryMb: 300}), "failed"); failed.Snapshot != "" {
		k.t.Error("a failed turn was saved")
	}
	k.run(labelled(saving(bash("true")), "bound", "snapshots_per_tenant", "value", "0"),
		"denied").wantReason("admission", "snapshots_per_tenant")
	k.run(saving(bash("echo base > log; echo home > ~/note; cp $SSL_CERT_FILE trusted")), "succeeded")
	k.run(saving(bash("true")), "invalid").wantReason("session", "already")
	k.run(bash("echo later >> log"), "succeeded")
	k.run(&sluice.Request{Resume: k.name}, "invalid").wantReason("session", "exists already")
	for _, word := range []string{"left", "right"} {
		fork := newTalk(k.t, k.s)
		opening := bash("echo " + word + " >> log")
		opening.Resume = k.name
		fork.submit(opening)
		if o := fork.prints(bash("cmp trusted $SSL_CERT_FILE && cat log ~/note"), "base\n"+word+"\nhome\n"); o.Grant.MemoryMb != 300 {
			k.t.Errorf("the fork has %d MB", o.Grant.MemoryMb)
		}
	}
	listed, err := k.s.Client.Snapshots(k.t.Context(), k.name)
	if err != nil || len(listed) != 1 || listed[0].Size == 0 || listed[0].Memory || listed[0].ExpiresAt == nil {
		k.t.Errorf("got %v, %v", listed, err)
	}
	_, err = k.s.Client.Discard(k.t.Context(), k.name)
	must(k.t, err)
	newTalk(k.t, k.s).run(&sluice.Request{Resume: k.name}, "invalid").wantReason("session", "there is no snapshot")
}

func heldFork(k talk) {
	k.run(&sluice.Request{Snapshot: k.name}, "succeeded")
	fork := newTalk(k.t, k.s)
	held := fork.submit(labelled(&sluice.Request{Resume: k.name}, "hold", "1"))
	soon(k.t, "the turn is held", func() bool {
		result, err := k.s.Client.Get(k.t.Context(), held.Id)
		return err == nil && result.Status == sluicev1.Status_STATUS_HELD
	})
	fork.run(new(sluice.Request), "succeeded")
	_, err := adminapi.New(k.s.Admin).Approve(k.t.Context(), &adminv1.Target{Tenant: "default", Id: held.Id})
	must(k.t, err)
	if reasons := k.ends(held.Id, "invalid").Reasons; len(reasons) != 1 || reasons[0].Rule != "resume" {
		k.t.Errorf("a turn that asked for a snapshot met an empty session: %v", reasons)
	}
}

func snapshotsKeepSecrets(k talk) {
	// Random text does not compress, so only encryption can hide it.
	marker := rand.Text()
	saved := bash(`echo $DB_PASSWORD > password; rev <<< ` + marker + ` > marker; printf %s "${DB_PASSWORD:0:7}"`)
	saved.Secrets, saved.Snapshot = []string{"DB_PASSWORD"}, k.name
	k.prints(saved, password[:7])
	reversed := []byte(marker)
	slices.Reverse(reversed)
	wantHidden(k.t, "the data folder", stored(k.t, k.s), "sluice.image.default.", password, string(reversed))

	fork, resumed := newTalk(k.t, k.s), bash("cut -c 8- password; cat password")
	resumed.Resume = k.name
	fork.prints(resumed, "[REDACTED:secret]\n[REDACTED:secret]\n")
	newTalk(k.t, k.s).run(labelled(&sluice.Request{Resume: k.name}, "no_secrets", "1"), "denied")
	for _, image := range images(k.t, k.s) {
		if err := k.s.Client.Download(k.t.Context(), image, io.Discard); !errors.As(err, new(*sluice.Refusal)) {
			k.t.Errorf("downloading an image: %v", err)
		}
	}
}

func purgeReachesForks(k talk) {
	written := k.run(bash("echo private > note"), "succeeded")
	before := images(k.t, k.s)
	k.run(&sluice.Request{Snapshot: k.name}, "succeeded")
	made := slices.DeleteFunc(images(k.t, k.s), func(image string) bool { return slices.Contains(before, image) })
	fork := newTalk(k.t, k.s)
	fork.run(&sluice.Request{Resume: k.name, Snapshot: fork.name}, "succeeded")
	_, err := adminapi.New(k.s.Admin).Purge(k.t.Context(), &adminv1.PurgeRequest{Tenant: "default", Id: written.Id})
	must(k.t, err)
	for _, gone := range []talk{k, fork} {
		gone.run(bash("cat note"), "interrupted").wantReason("session", "was purged")
		if left, err := k.s.Client.Snapshots(k.t.Context(), gone.name); err != nil || len(left) > 0 {
			k.t.Errorf("snapshots after the purge: %v, %v", left, err)
		}
	}
	if left := images(k.t, k.s); !slices.ContainsFunc(made, func(image string) bool { return !slices.Contains(left, image) }) {
		k.t.Errorf("every image of %v is still stored", made)
	}
}
