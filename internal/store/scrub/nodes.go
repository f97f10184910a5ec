package scrub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// RaftSubject is where a cluster's nodes report on their Raft groups. The stages' account imports it from the system
// account's $SYS.REQ.SERVER.PING.RAFTZ. The reports hold counters, and no message.
const RaftSubject = "sluice.scrub.raft"

// answerTime is how long a node has to answer.
const answerTime = 10 * time.Second

// A group is what one node says of its part in a Raft group.
type group struct {
	// Last is the newest index in its log.
	Last uint64 `json:"pindex"`
	Log  struct {
		First uint64 `json:"first_seq"`
	} `json:"wal"`
	Peers map[string]struct {
		Name string `json:"name"`
	} `json:"peers"`
}

type report struct {
	Server struct {
		Name    string `json:"name"`
		Version string `json:"ver"`
	} `json:"server"`
	// Groups is by account and name.
	Groups map[string]map[string]group `json:"data"`
	Error  *struct {
		Description string `json:"description"`
	} `json:"error"`
}

// find returns the one group that was asked about, if the node has it.
func (r report) find() (group, bool) {
	for _, groups := range r.Groups {
		for _, g := range groups {
			return g, true
		}
	}
	return group{}, false
}

// askNode has one node report on a group. An empty account is the system's.
func askNode(ctx context.Context, conn *nats.Conn, node, account, name string) (r report, err error) {
	request, _ := json.Marshal(map[string]any{"server_name": node, "exact_match": true, "account": account, "group": name})
	bounded, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	msg, err := conn.RequestWithContext(bounded, RaftSubject, request)
	switch {
	case ctx.Err() != nil:
		return r, ctx.Err()
	case errors.Is(err, nats.ErrNoResponders), err != nil && node == conn.ConnectedServerName():
		return r, errors.New("the NATS nodes do not let admission see their Raft logs: run `sluice cluster renew`, and reload them")
	case err != nil:
		return r, fmt.Errorf("NATS node %s does not answer", node)
	}
	if err := json.Unmarshal(msg.Data, &r); err != nil {
		return r, fmt.Errorf("reading the report of NATS node %s: %w", node, err)
	}
	if r.Error != nil {
		return r, fmt.Errorf("NATS node %s: %s", node, r.Error.Description)
	}
	return r, nil
}

// allNodes returns the names of the cluster's nodes. Each must answer, since one that is down may have any stream.
func allNodes(ctx context.Context, conn *nats.Conn) ([]string, error) {
	const metaGroup = "_meta_"
	own, err := askNode(ctx, conn, conn.ConnectedServerName(), "", metaGroup)
	if err != nil {
		return nil, err
	}
	meta, found := own.find()
	if !found {
		return nil, fmt.Errorf("NATS node %s does not know its cluster", own.Server.Name)
	}
	nodes := []string{own.Server.Name}
	for id, peer := range meta.Peers {
		if peer.Name == "" {
			return nil, fmt.Errorf("the NATS node with the id %s does not answer", id)
		}
		nodes = append(nodes, peer.Name)
	}
	for _, node := range nodes {
		r, err := askNode(ctx, conn, node, "", metaGroup)
		if err != nil {
			return nil, err
		}
		if _, found := r.find(); !found {
			return nil, fmt.Errorf("NATS node %s is not running JetStream", node)
		}
		var major, minor int
		if _, err := fmt.Sscanf(r.Server.Version, "%d.%d", &major, &minor); err != nil || (major == 2 && minor < 15) {
			return nil, fmt.Errorf("NATS node %s has version %s, and replacing a replica needs 2.15 or later", node, r.Server.Version)
		}
	}
	return nodes, nil
}
