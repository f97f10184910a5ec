package policy

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Session is where a turn's session stood at acceptance. It is all zero for any other request.
type Session struct {
	Turn uint64 `json:"turn"`
	// Open holds once a turn has reached the session's sandbox.
	Open       bool    `json:"open"`
	AgeSeconds float64 `json:"age_seconds"`
	// Others counts the tenant's other sessions, if this one is not open yet.
	Others int `json:"others"`
	// Snapshots counts the tenant's snapshots, if the turn saves one.
	Snapshots int `json:"snapshots"`
	// FileOperation is set, as to "read", if the request only stands for that operation on the session's files.
	FileOperation string `json:"file_operation"`
}

// SessionOf returns what a journal entry says of its session.
func SessionOf(entry *sluicev1.Entry) Session {
	turn := entry.Turn
	session := Session{
		Turn:      entry.Result.Turn,
		Open:      turn.GetOpenedAt() != nil,
		Others:    int(turn.GetSessions()),
		Snapshots: int(turn.GetSnapshots()),
	}
	if session.Open {
		session.AgeSeconds = entry.Result.AcceptedAt.AsTime().Sub(turn.OpenedAt.AsTime()).Seconds()
	}
	return session
}

// A sessionRule is one member of the `sessions` set. Of each number the lowest applies.
type sessionRule struct {
	IdleSeconds        *float64 `json:"idle_seconds"`
	LifetimeSeconds    *float64 `json:"lifetime_seconds"`
	MaxLifetimeSeconds *float64 `json:"max_lifetime_seconds"`
	PerTenant          *float64 `json:"per_tenant"`
	SnapshotsPerTenant *float64 `json:"snapshots_per_tenant"`
	Pause              *bool    `json:"pause"`
}

// grantSession bounds a turn's session, or says why the turn is denied.
func grantSession(
	grant *sluicev1.Grant, rules []sessionRule, request *sluicev1.Request, session Session,
) (deny []*sluicev1.Reason, err error) {
	refuse := func(rule, format string, args ...any) {
		deny = append(deny, pipeline.Reason(stageAdmission, rule, format, args...))
	}
	if len(rules) == 0 {
		if request.Session != "" {
			refuse("not-granted", "a session is not granted by any `sessions` rule of the policy")
		}
		return deny, nil
	}
	least := func(name string, floor float64, of func(sessionRule) *float64) float64 {
		found := math.Inf(1)
		for _, rule := range rules {
			if value := of(rule); value != nil {
				found = min(found, *value)
			}
		}
		if found < floor || found > math.MaxInt32 {
			err = errors.Join(err, fmt.Errorf("sessions: a rule must set %s, from %v to %d", name, floor, math.MaxInt32))
		}
		return found
	}
	idle := least("idle_seconds", 1, func(r sessionRule) *float64 { return r.IdleSeconds })
	lifetime := least("lifetime_seconds", 1, func(r sessionRule) *float64 { return r.LifetimeSeconds })
	longest := least("max_lifetime_seconds", 1, func(r sessionRule) *float64 { return r.MaxLifetimeSeconds })
	sessions := least("per_tenant", 0, func(r sessionRule) *float64 { return r.PerTenant })
	snapshots := least("snapshots_per_tenant", 0, func(r sessionRule) *float64 { return r.SnapshotsPerTenant })
	if err != nil || request.Session == "" {
		return nil, err
	}
	seconds := func(n float64) time.Duration { return time.Duration(n * float64(time.Second)) }
	grant.Session = &sluicev1.SessionGrant{
		Idle:        durationpb.New(seconds(idle)),
		Lifetime:    durationpb.New(seconds(min(lifetime, longest))),
		MaxLifetime: durationpb.New(seconds(longest)),
		Pause:       !slices.ContainsFunc(rules, func(r sessionRule) bool { return r.Pause != nil && !*r.Pause }),
	}
	if float64(session.Others) >= sessions {
		refuse("sessions", "the tenant has %d other sessions and may have %v in all: "+
			"close one, or have settings.sessions.per_tenant raised", session.Others, sessions)
	}
	if request.Snapshot != "" && float64(session.Snapshots) >= snapshots {
		refuse("snapshots", "the tenant has %d snapshots and may have %v: "+
			"discard one, or have settings.sessions.snapshots_per_tenant raised", session.Snapshots, snapshots)
	}
	if sluicev1.Pauses(request.OnDeadline) && !grant.Session.Pause {
		refuse("pause", "policy does not let a session be paused: let it end at its deadline, or have settings.sessions.pause set")
	}
	if left := longest - session.AgeSeconds; request.Extend != nil && request.Extend.AsDuration().Seconds() > left {
		refuse("ceiling",
			"extend is %s and the session may last for %s more: ask for less, or have settings.sessions.max_lifetime_seconds raised",
			request.Extend.AsDuration(), seconds(max(left, 0)).Truncate(time.Second))
	}
	return deny, nil
}
