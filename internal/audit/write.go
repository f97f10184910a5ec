package audit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-run/sluice/internal/request"
	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	// linger is how long a record waits for more records, so that many share one synced write.
	linger = 250 * time.Millisecond
	// fullPage is the number of waiting records at which a page is written at once.
	fullPage = 400
)

// A fact is a message of the journal on its way into the log: an entry, a note, or neither if it is unreadable.
type fact struct {
	journal uint64
	time    time.Time
	entry   *pipeline.Execution
	uploads []string
	note    *sluicev1.Note
	about   *subject
	record  *Record
}

// A subject is what is known of the execution that a fact is about. The facts of one execution share it, so one
// that came before admission learns the revision from one that came after.
type subject struct{ user, revision string }

func readFact(msg *jetstream.RawStreamMsg) *fact {
	f := &fact{journal: msg.Sequence, time: msg.Time.UTC()}
	if note := new(sluicev1.Note); strings.HasPrefix(msg.Subject, pipeline.NoteSubject("")) {
		// A role's rights are to subjects, so the subject decides which kind it may write.
		if proto.Unmarshal(msg.Data, note) == nil && msg.Subject == pipeline.NoteSubject(note.Kind) {
			f.note = note
		}
	} else if x, err := pipeline.Decode(msg.Data, msg.Sequence, msg.Time); err == nil {
		for _, file := range x.Request.GetFiles() {
			if object := file.GetObject(); store.IsGeneratedName(object) {
				f.uploads = append(f.uploads, object)
			}
		}
		// No record has these, and hundreds of facts can be waiting.
		x.Request, x.Facts = nil, nil
		x.Result.Stdout, x.Result.Stderr, x.Result.Displays = "", "", nil
		for _, artifact := range x.Result.Artifacts {
			artifact.Content = nil
		}
		f.entry = x
	}
	return f
}

// A writer gathers facts, and appends them to the log as pages.
type writer struct {
	*Ledger
	facts    <-chan *fact
	pending  []*fact
	subjects *lru.Cache[runKey, *subject]
}

func newWriter(l *Ledger, facts <-chan *fact) *writer {
	const remembered = 4096
	return &writer{Ledger: l, facts: facts, subjects: newCache[runKey, *subject](remembered)}
}

// errBehind means that there are pages which this process has not read yet.
var errBehind = errors.New("another process has written to the log")

func (w *writer) run(ctx context.Context) {
	for ctx.Err() == nil {
		w.gather(ctx)
		head, changed := w.dropWritten()
		if len(w.pending) == 0 {
			continue
		}
		err := errBehind
		if head.page >= w.found {
			err = w.append(ctx, head)
		}
		if err != nil && !errors.Is(err, errBehind) && !store.IsConflict(err) && ctx.Err() == nil {
			w.log.Error("cannot write the audit log; its records wait in the journal", "error", err)
		}
		select { // Wait for the live state to show which page was stored: this one, or another replica's.
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
		w.dropWritten()
	}
}

func (w *writer) dropWritten() (position, <-chan struct{}) {
	head, changed := w.position()
	w.pending = slices.DeleteFunc(w.pending, func(f *fact) bool { return f.journal <= head.journal })
	return head, changed
}

func (w *writer) gather(ctx context.Context) {
	var due <-chan time.Time
	for len(w.pending) < fullPage {
		if len(w.pending) > 0 && due == nil {
			due = time.After(linger)
		}
		select {
		case f := <-w.facts:
			w.take(f)
			continue
		case <-w.hurry:
			for range len(w.facts) {
				w.take(<-w.facts)
			}
		case <-due:
		case <-ctx.Done():
		}
		break
	}
}

func (w *writer) take(f *fact) {
	w.pending = append(w.pending, f)
	if about := f.note.GetAbout(); about != nil {
		f.about = &subject{about.User, about.PolicyRevision}
	} else if f.note != nil {
		f.about, _ = w.subjects.Get(runKey{f.note.Tenant, f.note.Id})
	}
	if x := f.entry; x != nil {
		key := runKey{x.Tenant, x.ID()}
		f.about, _ = w.subjects.Get(key)
		if f.about == nil || f.about.user != x.Result.User || x.Decision == KindAccepted {
			f.about = &subject{user: x.Result.User}
			w.subjects.Add(key, f.about)
		}
		f.about.revision = cmp.Or(x.Result.PolicyRevision, f.about.revision)
	}
}

// append writes one page, of as many pending facts as fit.
func (w *writer) append(ctx context.Context, head position) error {
	masker := w.newMasker()
	var records []*Record
	for _, f := range w.pending {
		if f.record == nil {
			if err := w.makeRecord(ctx, f, masker); err != nil {
				return err
			}
		}
		records = append(records, f.record)
		// What follows must wait until the cached pseudonyms have been dropped.
		if f.record.Kind == KindForget {
			break
		}
	}
	if err := w.concealUsers(ctx, records, head); err != nil {
		return err
	}
	page, err := makePage(records, head.seq, head.hash, w.key)
	if err == nil {
		_, err = w.store.JS.Publish(ctx, store.AuditSubject, page, jetstream.WithExpectLastSequence(head.page))
	}
	return err
}

// makeRecord gives a fact its record, which still has the user's name.
func (w *writer) makeRecord(ctx context.Context, f *fact, masker *masker) error {
	if f.about == nil {
		about, err := w.findSubject(ctx, f.note)
		if err != nil {
			return err
		}
		f.about = about
	}
	mask, err := masker.of(ctx, f.about.revision, f.time)
	if err != nil {
		return err
	}
	record := Record{Kind: "unreadable"}
	switch {
	case f.entry != nil:
		record = fromEntry(f.entry, mask)
		record.Uploads = f.uploads
	case f.note != nil:
		record = fromNote(f.note, mask)
		if record.Kind == KindForget || record.Kind == KindExpiry { // The ledger reads these back, and wrote them itself.
			record.Details = f.note.Details
		}
		if record.mentions(f.about.user) {
			record.User = f.about.user
		}
	}
	if record.User != "" && mask(record.User) != record.User {
		record.User = w.hashKey.alias(record.User)
	}
	record.Time, record.Journal = f.time, f.journal
	f.record = &record
	return nil
}

// findSubject asks the journal about a note's execution.
func (w *writer) findSubject(ctx context.Context, note *sluicev1.Note) (*subject, error) {
	key := runKey{note.GetTenant(), note.GetId()}
	if request.CheckName("tenant", key.tenant) != nil || request.CheckName("id", key.id) != nil {
		return new(subject), nil
	}
	x, err := w.store.Journal.Head(ctx, key.tenant, key.id)
	if err != nil {
		_, err = w.journal.State(ctx) // If NATS answers, the entry is gone or unreadable, and waiting will not help.
		return new(subject), err
	}
	about := &subject{x.Result.User, x.Result.PolicyRevision}
	w.subjects.ContainsOrAdd(key, about)
	return about, nil
}

func (w *writer) concealUsers(ctx context.Context, records []*Record, head position) error {
	users := map[userKey]bool{}
	for _, record := range records {
		if record.User != "" {
			users[userKey{record.Tenant, record.User}] = true
		}
	}
	// A process that is behind could be looking at a user who has since been forgotten, and store the name again.
	upToDate := sync.OnceValue(func() error {
		stored, err := w.pages.State(ctx)
		if err == nil && stored.LastSeq != head.page {
			return errBehind
		}
		return err
	})
	pseudonyms, err := lookUp(users, func(user userKey) (string, error) { return w.people.pseudonym(ctx, user, upToDate) })
	if err != nil {
		return err
	}
	for _, record := range records {
		if name := record.User; name != "" {
			record.conceal(name, pseudonyms[userKey{record.Tenant, name}])
			record.person.name = name
		}
	}
	return nil
}
