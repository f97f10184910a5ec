package intake

import (
	"errors"
	"strconv"
	"testing"

	"github.com/sluice-run/sluice/internal/testutil/natstest"
	"github.com/sluice-run/sluice/internal/testutil/storetest"
)

func TestAFullTableAnswersItsOldestExpendableWait(t *testing.T) {
	natstest.Run(t, func(t *testing.T) {
		st := storetest.New(t)
		all := &waits{limit: 4}
		var added []*waiter
		add := func(id string, isRun bool) error {
			w, err := all.add(st.Journal, "acme", id, isRun)
			if err == nil {
				added = append(added, w)
				t.Cleanup(w.stop)
			}
			return err
		}
		want := func(err error, answered string) {
			t.Helper()
			got := ""
			for i, w := range added {
				select {
				case <-w.removed:
					got += strconv.Itoa(i)
				default:
				}
			}
			if err != nil || got != answered {
				t.Fatalf("the waits %q have ended, want %q: %v", got, answered, err)
			}
		}
		want(errors.Join(add("a", true), add("a", false), add("b", false), add("c", true)), "")
		want(add("d", true), "1")
		want(add("e", true), "12")
		if err := add("f", true); !errors.Is(err, errNoWait) {
			t.Fatalf("with a run of four executions waiting: %v", err)
		}
		want(add("a", true), "012") // A resend takes the place of the call before it.
		if len(all.watches) != 4 {
			t.Errorf("%d executions are watched", len(all.watches))
		}
		for _, w := range added {
			w.stop()
		}
		if len(all.watches) != 0 || all.count != 0 || all.expendable.Len() != 0 {
			t.Errorf("left behind: %d watches, %d waits, %d expendable", len(all.watches), all.count, all.expendable.Len())
		}
	})
}
