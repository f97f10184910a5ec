package e2bapi

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	sluice "github.com/sluice-run/sluice/clients/go"
	"github.com/sluice-run/sluice/internal/server/httpauth"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// mustRun refuses a call that a paused sandbox cannot take.
func (s *sandbox) mustRun() error {
	if s.paused() {
		return httpauth.Errorf(connect.CodeFailedPrecondition, "sandbox %s is paused: connect to it first", s.id())
	}
	return nil
}

func (s *sandbox) kill(w http.ResponseWriter, r *http.Request) error {
	_, err := s.Client.CloseSession(r.Context(), s.id())
	return noContent(w, err)
}

func (s *sandbox) setTimeout(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Timeout *int64 `json:"timeout"`
	}
	if err := cmp.Or(readJSON(r, &body), s.mustRun()); err != nil {
		return err
	}
	if body.Timeout == nil {
		return invalid("timeout is required")
	}
	err := s.runFor(r.Context(), *body.Timeout, new(sluice.Request))
	if *body.Timeout == 0 && sessionEnded(err) { // The turn has ended its own session.
		err = nil
	}
	return noContent(w, err)
}

func (s *sandbox) pause(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Memory *bool `json:"memory"`
	}
	if err := cmp.Or(readJSON(r, &body), s.mustRun()); err != nil {
		return err
	}
	return noContent(w, s.pauseNow(r.Context(), pauseAction(body.Memory)))
}

func (s *sandbox) pauseNow(ctx context.Context, action string) error {
	if _, err := s.run(ctx, s.turn(s.keepLong(&sluice.Request{Deadline: durationpb.New(0), OnDeadline: action}))); err != nil {
		return err
	}
	return s.Client.AwaitPause(ctx, s.id())
}

// connect resumes a sandbox that is paused. It never brings the end of a running one forward.
func (s *sandbox) connect(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Timeout  *int64 `json:"timeout"`
		Memory   *bool  `json:"memory"`
		MemoryMB int32  `json:"memoryMB"`
		CPUCount int32  `json:"cpuCount"`
	}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if body.MemoryMB != 0 && body.MemoryMB != s.session.MemoryMb || body.CPUCount != 0 && float64(body.CPUCount) != s.session.Cpus {
		return unsupported("resizing a sandbox", "take a snapshot, and create a sandbox of the new size from it")
	}
	ctx, status, seconds := r.Context(), http.StatusOK, valueOr(body.Timeout, defaultTimeout)
	if s.paused() {
		status = http.StatusCreated
		if !valueOr(body.Memory, true) {
			if err := s.pauseNow(ctx, sluicev1.DeadlinePauseFiles); err != nil {
				return err
			}
		}
	}
	turn := new(sluice.Request)
	if name, sealed := s.keyRecord(s.id()); s.session.Annotations[name] != sealed {
		turn.Annotations = map[string]string{name: sealed}
	}
	var err error
	if s.paused() || float64(seconds) > time.Until(s.session.Deadline.AsTime()).Seconds() {
		err = s.runFor(ctx, seconds, turn)
	} else if turn.Annotations != nil {
		err = s.change(ctx, turn)
	}
	if err != nil {
		return err
	}
	return writeJSON(w, status, s.ticket(s.id(), s.Template))
}

type sample struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

// metrics gives one sample, taken now, if that is in the range asked for. No history is kept.
func (s *sandbox) metrics(w http.ResponseWriter, r *http.Request) error {
	// A range that ends at the caller's "now" is some way behind by the time that it is read.
	const slack = 5
	start, badStart := strconv.ParseInt(cmp.Or(r.URL.Query().Get("start"), "0"), 10, 64)
	end, badEnd := strconv.ParseInt(cmp.Or(r.URL.Query().Get("end"), strconv.FormatInt(math.MaxInt64, 10)), 10, 64)
	if badStart != nil || badEnd != nil {
		return invalid("start and end are seconds since 1970")
	}
	if now := time.Now().Unix(); s.paused() || start > now+slack || end < now-slack {
		return writeJSON(w, http.StatusOK, []sample{})
	}
	result, err := s.run(r.Context(), s.turn(&sluice.Request{Measure: true}))
	if err != nil {
		return err
	}
	m := result.Metrics
	return writeJSON(w, http.StatusOK, []sample{{
		Timestamp: m.MeasuredAt.AsTime(), TimestampUnix: m.MeasuredAt.Seconds,
		CPUCount: s.cpuCount(), CPUUsedPct: min(100*m.Cpus/s.session.Cpus, 100),
		MemUsed: m.MemoryBytes, MemTotal: m.MemoryLimitBytes, DiskUsed: m.DiskBytes, DiskTotal: m.DiskLimitBytes,
	}})
}

func (s *sandbox) cpuCount() int { return int(math.Ceil(s.session.Cpus)) }
