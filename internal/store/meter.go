package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// DiskSubject is where the embedded server answers with a [Report] on its disk.
	DiskSubject = "sluice.disk"
	// NodesSubject is where each NATS server says what JetStream may store on it, and does.
	NodesSubject = "sluice.nodes"
	// nodesWait is how long the answer of a node is waited for, since it may be down.
	nodesWait = 250 * time.Millisecond
)

// A meter makes reports from what NATS tells.
type meter struct {
	store  *Store
	census *census
}

func newMeter(s *Store) *meter { return &meter{s, newCensus(s)} }

func (m *meter) close() { m.census.close() }

func (m *meter) measure(ctx context.Context) (report Report, err error) {
	if err = request(ctx, m.store.Conn, DiskSubject, &report); errors.Is(err, nats.ErrNoResponders) {
		report, err = m.limits(ctx)
	}
	if err != nil {
		return Report{}, err
	}
	// No share can be reached before the store is far fuller than this, so most deployments never pay for the count.
	switch {
	case report.Size > 0 && report.Stored > report.Room():
		report.Tenants, report.Uncounted = m.census.count(ctx)
	case report.Stored < report.Room()/2:
		m.census.stop()
	}
	return report, nil
}

// limits reports on a server that is not Sluice's own. It tells its limits, but not how full its disk is.
func (m *meter) limits(ctx context.Context) (Report, error) {
	account, err := m.store.JS.AccountInfo(ctx)
	if err != nil {
		return Report{}, err
	}
	audit, err := m.store.Stream(AuditStream).config(ctx)
	if err != nil || audit.Storage == jetstream.MemoryStorage {
		return Report{}, err
	}
	report := accountReport(account, int64(max(audit.Replicas, 1)))
	if node, ok := decidingNode(m.nodes(ctx), audit.Replicas); ok && (report.Size == 0 || node.free() < report.Free) {
		report.Size, report.Free = node.Config.Limit, node.free()
	}
	return report, nil
}

func (s *Stream) config(ctx context.Context) (jetstream.StreamConfig, error) {
	stream, err := s.js.Stream(ctx, s.name)
	if err != nil {
		return jetstream.StreamConfig{}, err
	}
	return stream.CachedInfo().Config, nil
}

// accountReport is for one copy. An account's usage counts every copy, and so does its limit, unless that is a tier's.
func accountReport(account *jetstream.AccountInfo, copies int64) Report {
	stored, limit := int64(account.Store)/copies, account.Limits.MaxStore/copies
	if tier, ok := account.Tiers["R"+strconv.FormatInt(copies, 10)]; ok {
		stored, limit = int64(tier.Store)/copies, tier.Limits.MaxStore
	}
	if limit <= 0 {
		return Report{Stored: stored}
	}
	return Report{Size: limit, Stored: stored, Free: max(limit-stored, 0)}
}

// A node is the part of a NATS server's JetStream status that says how full it is.
type node struct {
	Stored int64 `json:"storage"`
	Config struct {
		Limit int64 `json:"max_storage"`
	} `json:"config"`
	Cluster struct {
		Size int `json:"cluster_size"`
	} `json:"meta_cluster"`
}

func (n node) free() int64 { return max(n.Config.Limit-n.Stored, 0) }

// nodes returns the nodes that answer in time. There are none if the account does not import [NodesSubject].
func (m *meter) nodes(ctx context.Context) (nodes []node) {
	conn := m.store.Conn
	answers, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return nil
	}
	defer answers.Unsubscribe() //nolint:errcheck // The connection may have closed first.
	ctx, cancel := context.WithTimeout(ctx, nodesWait)
	defer cancel()
	if conn.PublishRequest(NodesSubject, answers.Subject, nil) != nil {
		return nil
	}
	for {
		msg, err := answers.NextMsgWithContext(ctx)
		if err != nil {
			return nodes
		}
		var answer struct {
			Data node `json:"data"`
		}
		if json.Unmarshal(msg.Data, &answer) != nil || answer.Data.Config.Limit <= 0 {
			continue // It runs no JetStream.
		}
		nodes = append(nodes, answer.Data)
		if len(nodes) >= answer.Data.Cluster.Size {
			return nodes
		}
	}
}

// decidingNode returns the node whose filling would stop the writes. With three copies one node can be spared.
func decidingNode(nodes []node, copies int) (node, bool) {
	slices.SortFunc(nodes, func(a, b node) int { return cmp.Compare(a.free(), b.free()) })
	switch {
	case len(nodes) == 0:
		return node{}, false
	case copies >= 3 && len(nodes) >= 3:
		return nodes[1], true
	}
	return nodes[0], true
}
