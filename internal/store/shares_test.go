package store

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func emptyDisk(size int64) *Report {
	return &Report{Size: size, Free: size, Tenants: map[string]int64{}}
}

// fill has a tenant store pieces until one is refused, and returns how much it has stored and the rule.
func (r *Report) fill(tenant string, purpose Purpose, piece int64) (stored int64, rule string) {
	for {
		extra := int64(0)
		if purpose == forShutdown {
			extra = stored
		}
		if err := r.judge(tenant, extra, purpose, piece); err != nil {
			return stored, NoRoom(err).Rule
		}
		stored += piece
		r.Tenants[tenant] += piece
		r.Stored += piece
		r.Free -= piece
	}
}

func TestATenantGetsNearlyAllAndLeavesRoomForANewcomer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		size := int64(256<<20) << random.IntN(14)
		disk := emptyDisk(size)
		if uploaded, rule := disk.fill("greedy", ForUpload, size/1000); uploaded < size*3/4 || rule != RuleShare {
			t.Fatalf("a tenant alone uploaded %d of %d bytes, and was refused by %s", uploaded, size, rule)
		}
		for range 8 {
			disk.fill("greedy", Purpose(random.IntN(int(forShutdown))), size>>random.IntN(14))
		}
		if err := disk.judge("newcomer", 0, ForUpload, size/100); err != nil || disk.Full() || disk.AtShare("newcomer") {
			t.Fatalf("on %+v a newcomer is told %v", disk, err)
		}
		if !disk.AtShare("greedy") {
			t.Fatalf("on %+v the tenant is not at its share", disk)
		}
	}
}

func TestNoNumberOfTenantsTakesTheHeadroom(t *testing.T) {
	disk := emptyDisk(10 << 30)
	for i := range 50 {
		for _, purpose := range []Purpose{ForUpload, ForRequest, ForWork, ForPause} {
			disk.fill(strconv.Itoa(i), purpose, 1<<20)
		}
	}
	if disk.Free < disk.Headroom() {
		t.Errorf("%d bytes are free, and the headroom is %d", disk.Free, disk.Headroom())
	}
}

func TestWhenSomethingElseFillsTheDiskTheLeastIsLost(t *testing.T) {
	disk := &Report{Size: 100 << 30, Stored: 9 << 30, Free: 800 << 20, Tenants: map[string]int64{"large": 9 << 30}}
	for _, step := range []struct {
		tenant  string
		purpose Purpose
		allowed bool
	}{
		{"small", ForUpload, false},
		{"small", ForRequest, false},
		{"large", ForWork, true},
		{"large", ForPause, true},
		{"large", forShutdown, true},
		{"small", forShutdown, true},
	} {
		if stored, rule := disk.fill(step.tenant, step.purpose, ChunkSize); (stored > 0) != step.allowed || rule != RuleFull {
			t.Errorf("%+v: stored %d bytes, and then %s", step, stored, rule)
		}
	}
	if disk.Free < Reserve(disk.Size)/8 {
		t.Errorf("only %d bytes are left for records", disk.Free)
	}
}

func TestATenantIsNotToldThatItHoldsWhatIsUncounted(t *testing.T) {
	disk := &Report{Size: 100 << 30, Stored: 90 << 30, Free: 10 << 30, Uncounted: 90 << 30}
	refused := NoRoom(disk.judge("newcomer", 0, ForUpload, ChunkSize))
	if refused == nil || !strings.Contains(refused.Message, "still counting") || disk.AtShare("newcomer") {
		t.Errorf("the newcomer is told %v", refused)
	}
}

func TestAnAccountsLimitIsJudgedForOneCopy(t *testing.T) {
	tier := jetstream.Tier{Store: 300, Limits: jetstream.AccountLimits{MaxStore: 900}}
	for free, account := range map[int64]*jetstream.AccountInfo{
		200: {Tier: tier},
		800: {Tiers: map[string]jetstream.Tier{"R3": tier}},
		0:   {Tier: jetstream.Tier{Store: 300, Limits: jetstream.AccountLimits{MaxStore: -1}}},
	} {
		if report := accountReport(account, 3); report.Stored != 100 || report.Free != free || report.Full() {
			t.Errorf("want %d free, got %+v", free, report)
		}
	}
}
