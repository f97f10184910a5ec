package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice-run/sluice/internal/store"
	"github.com/sluice-run/sluice/internal/store/scrub"
)

// diskPoll is how often the disk's free space is read.
const diskPoll = 250 * time.Millisecond

// A diskGuard keeps the embedded server writing.
//
// After one failed write, JetStream leaves every later write to that stream unanswered, and only reading the stream
// from disk again clears the error. The guard has that done as soon as there is room. No connection is closed, and a
// write that was not answered is sent again by [store.JetStream].
type diskGuard struct {
	log *slog.Logger
	// failed wakes the guard when a write has failed.
	failed chan struct{}
	// folder overwrites deleted messages. The server must not read its streams from disk meanwhile.
	folder        *scrub.Folder
	stopScrubbing func()

	mu      sync.Mutex
	reserve *reserve
	// failure says why writes fail. failures counts the errors, so that one that comes during a repair is not missed.
	failure  string
	failures int
	// wasLow says that the disk had little room at the last look.
	wasLow   bool
	draining bool

	nats    *server.Server
	conn    *nats.Conn
	stop    context.CancelFunc
	running sync.WaitGroup
}

// newDiskGuard returns once the disk has room for the server to start, or when done closes.
func newDiskGuard(dir string, done <-chan struct{}, log *slog.Logger) (*diskGuard, error) {
	reserve, err := openReserve(dir)
	if err != nil {
		return nil, err
	}
	g := &diskGuard{log: log, failed: make(chan struct{}, 1), reserve: reserve, stop: func() {}}
	g.folder = scrub.NewFolder(dir)
	for waited := 0; ; waited++ {
		size, free, err := diskSpace(dir)
		switch room := hasRoom(dir); {
		case err != nil || size == 0: // A file system may not know its size.
			return g, err
		case (!room || free < reserve.part()) && reserve.held > 0:
			if err := reserve.shrink(max(reserve.held-reserve.part(), 0)); err != nil {
				return nil, err
			}
			continue
		case room:
			return g, nil
		case waited%60 == 0:
			log.Error("the data disk is full, and its reserve is spent; waiting for room", "data", dir)
		}
		select {
		case <-time.After(time.Second):
		case <-done:
			return nil, fmt.Errorf("the disk of %s is full", dir)
		}
	}
}

// start begins to watch the server, and to answer on [store.DiskSubject].
func (g *diskGuard) start(s *Server) (err error) {
	g.nats = s.nats
	if g.conn, err = s.Connect(Owner); err != nil {
		return err
	}
	_, err = g.conn.Subscribe(store.DiskSubject, func(msg *nats.Msg) {
		if data, err := json.Marshal(g.report()); err == nil {
			_ = msg.Respond(data) // An asker that gets no answer keeps its last report.
		}
	})
	if err != nil {
		return err
	}
	if g.stopScrubbing, err = g.folder.Serve(g.conn); err != nil {
		return err
	}
	g.balance()
	var ctx context.Context
	ctx, g.stop = context.WithCancel(context.Background())
	g.running.Go(func() { g.watch(ctx) })
	return g.conn.Flush()
}

// close stops watching. Call it before the server stops.
func (g *diskGuard) close() {
	g.stop()
	g.running.Wait()
	if g.stopScrubbing != nil {
		g.stopScrubbing()
	}
	if g.conn != nil {
		g.conn.Close()
	}
}

// keepRoomToStart takes back what it can of the reserve. Call it after the server has stopped.
func (g *diskGuard) keepRoomToStart() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, free, err := diskSpace(g.reserve.dir); err == nil {
		_ = g.reserve.grow(min(g.reserve.whole, g.reserve.held+free/2)) // Without it, the next start waits for room.
	}
}

// drain gives up the whole reserve if the disk is short of room, so that sessions can be saved.
func (g *diskGuard) drain() {
	report := g.report()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.draining = true
	if report.Full() {
		g.release(0)
	}
}

// fail takes the server's word that a write has failed. The server's locks are held.
func (g *diskGuard) fail(cause string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failure = cause
	g.failures++
	select {
	case g.failed <- struct{}{}:
	default:
	}
}

func (g *diskGuard) report() (report store.Report) {
	if account, err := g.nats.LookupAccount(serviceAccount); err == nil {
		report.Stored = int64(account.JetStreamUsage().Store)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if size, free, err := diskSpace(g.reserve.dir); err == nil {
		report.Size, report.Free = size, free+g.reserve.held
	}
	report.Failure = g.failure
	if !g.nats.JetStreamEnabled() {
		report.Failure = "JetStream has stopped, and the log says why: mend that, and start Sluice again"
	}
	report.Stopped = report.Failure != ""
	return report
}

func (g *diskGuard) watch(ctx context.Context) {
	var repaired time.Time
	pause := diskPoll
	for tick := time.Tick(diskPoll); ; {
		select {
		case <-tick:
		case <-g.failed:
		case <-ctx.Done():
			return
		}
		failure := g.balance()
		if failure == "" {
			continue
		}
		if time.Since(repaired) > time.Minute || strings.HasSuffix(failure, syscall.ENOSPC.Error()) {
			pause = diskPoll
		}
		// A fault that is not the lack of room comes back at once, and each repair reads the streams.
		if time.Since(repaired) > pause {
			g.repair()
			repaired, pause = time.Now(), min(2*pause, 8*time.Second)
		}
	}
}

// balance gives back a part of the reserve if the disk is full, and takes it again when there is room. It returns why
// writes have failed, if they could now succeed.
func (g *diskGuard) balance() (repairable string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := g.reserve
	size, free, err := diskSpace(r.dir)
	if err != nil || size == 0 {
		return g.failure
	}
	r.whole = store.Reserve(size)
	low := free < r.part() || g.failure != "" && !hasRoom(r.dir)
	switch {
	// What is given back while another program is still filling the disk would go to that program.
	case low && (g.wasLow || g.failure != ""):
		keep := r.part() // The last part is for stopping and starting.
		if g.draining {
			keep = 0
		}
		g.release(max(r.held-r.part(), keep))
	case free > 2*r.whole-r.held && g.failure == "" && !g.draining:
		if err := r.grow(r.whole); err != nil {
			g.log.Debug("cannot set disk space aside", "error", err)
		}
	}
	g.wasLow = low
	if g.failure == "" || !hasRoom(r.dir) {
		return ""
	}
	return g.failure
}

// release shrinks the reserve to a size.
func (g *diskGuard) release(size int64) {
	before := g.reserve.held
	if err := g.reserve.shrink(size); err != nil {
		g.log.Error("cannot give up the reserve of disk space", "error", err)
	} else if g.reserve.held < before {
		g.log.Warn("the data disk is full; using its reserve", "data", g.reserve.dir, "bytes_left", g.reserve.held)
	}
}

// repair closes the streams and opens them again.
func (g *diskGuard) repair() {
	if !g.nats.JetStreamEnabled() {
		return // Starting it again in place would leave two of its handlers answering each request.
	}
	began := time.Now()
	account, err := g.nats.LookupAccount(serviceAccount)
	if err == nil && account.JetStreamEnabled() {
		err = account.DisableJetStream() // This keeps the files.
	}
	g.mu.Lock()
	failures := g.failures
	g.mu.Unlock()
	if err == nil {
		err = g.folder.Settled(func() error { return account.EnableJetStream(nil, nil) })
	}
	if err == nil {
		err = checkStreams(g.nats)
	}
	if err != nil {
		g.log.Error("cannot open the streams again; it will be tried again", "error", err)
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failures == failures {
		g.failure = ""
		g.log.Info("the streams take writes again", "took", time.Since(began))
	}
}

// checkStreams fails unless every stream in the data folder is open. JetStream only warns of one that it cannot open.
func checkStreams(s *server.Server) error {
	health := s.Healthz(&server.HealthzOptions{Account: serviceAccount})
	// The check gives itself a millisecond to see that the server is ready, which a busy host can miss.
	for strings.HasPrefix(health.Error, "failed to be ready") && s.ReadyForConnections(time.Minute) {
		health = s.Healthz(&server.HealthzOptions{Account: serviceAccount})
	}
	if health.Error != "" {
		return errors.New(health.Error)
	}
	return nil
}
