package scrub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice-run/sluice/internal/store"
)

// replicasKey is set in a stream's metadata while it has one replica fewer than it should, to how many it should have.
const replicasKey = "sluice_replicas"

// pollTime is how often a rebuild asks whether the nodes have done its last step.
const pollTime = 100 * time.Millisecond

// A rebuild replaces each replica of one stream with a new one, a node at a time. A node that gives up a replica
// deletes its files, with their keys and its Raft log. A new replica is sent only the messages that still exist.
type rebuild struct {
	js     jetstream.JetStream
	stream string
	nodes  []string
}

// A placement is where a stream is.
type placement struct {
	Group    string `json:"raft_group"`
	Leader   string `json:"leader"`
	Replicas []struct {
		Name    string `json:"name"`
		Current bool   `json:"current"`
		Offline bool   `json:"offline"`
	} `json:"replicas"`
	// Desired is set while replicas are moving.
	Desired *struct{} `json:"desired"`
}

// members lists the nodes that have a replica, with the leader last.
func (p placement) members() (names []string) {
	for _, replica := range p.Replicas {
		names = append(names, replica.Name)
	}
	return append(names, p.Leader)
}

func (r rebuild) run(ctx context.Context) error {
	err := r.replaceAll(ctx)
	if err == nil {
		err = r.restore(ctx)
	}
	if err == nil {
		_, err = r.settle(ctx)
		return err
	}
	mending, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTime/2)
	defer cancel()
	_ = r.restore(mending) // The stream must not stay a replica short. If this fails too, the next scrub tries.
	return err
}

func (r rebuild) replaceAll(ctx context.Context) error {
	at, err := r.settle(ctx)
	if err == nil {
		err = r.truncateLogs(ctx, at)
	}
	// A node is stale until it has been seen without the stream.
	for stale := slices.Clone(r.nodes); err == nil; {
		members := at.members()
		for _, node := range r.nodes {
			if slices.Contains(stale, node) && !slices.Contains(members, node) {
				if err := r.awaitDropped(ctx, node, at.Group); err != nil {
					return err
				}
				stale = slices.DeleteFunc(stale, func(name string) bool { return name == node })
			}
		}
		switch next := slices.IndexFunc(members, func(name string) bool { return slices.Contains(stale, name) }); {
		case next < 0:
			return nil
		case len(members) == len(r.nodes):
			err = r.freeNode(ctx)
		default: // The server makes the new replica before it removes this one.
			err = r.call(ctx, "PEER.EVACUATE", map[string]string{"peer": members[next]}, new(any))
		}
		if err == nil || store.Unavailable(err) { // If the step was lost in an election, it is taken again.
			at, err = r.awaitMove(ctx, members)
		}
	}
	return err
}

// awaitMove waits until the stream has settled on other nodes. A move is acknowledged before the stream's leader knows
// of it, and can be lost in an election, so after a while the same nodes will do.
func (r rebuild) awaitMove(ctx context.Context, from []string) (placement, error) {
	from = slices.Sorted(slices.Values(from))
	for began := time.Now(); ; {
		at, err := r.settle(ctx)
		if err != nil || time.Since(began) > answerTime || !slices.Equal(from, slices.Sorted(slices.Values(at.members()))) {
			return at, err
		}
		if err := sleep(ctx, pollTime); err != nil {
			return at, err
		}
	}
}

// freeNode takes one replica away, so that the others have somewhere to move. At least two stay, so every write is
// still on two disks before it is acknowledged.
func (r rebuild) freeNode(ctx context.Context) error {
	if len(r.nodes) < 3 {
		return errors.New("replacing a replica safely needs a cluster of three nodes")
	}
	return r.configure(ctx, func(config *jetstream.StreamConfig) bool {
		config.Metadata[replicasKey] = strconv.Itoa(len(r.nodes))
		config.Replicas = len(r.nodes) - 1
		return true
	})
}

// restore undoes freeNode, if this process or an earlier one has called it.
func (r rebuild) restore(ctx context.Context) error {
	return r.configure(ctx, func(config *jetstream.StreamConfig) bool {
		wanted, _ := strconv.Atoi(config.Metadata[replicasKey])
		delete(config.Metadata, replicasKey)
		config.Replicas = max(config.Replicas, min(wanted, len(r.nodes)))
		return wanted > 0
	})
}

func (r rebuild) configure(ctx context.Context, change func(*jetstream.StreamConfig) bool) error {
	stream, err := r.js.Stream(ctx, r.stream)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	config.Metadata = maps.Collect(maps.All(config.Metadata))
	if !change(&config) {
		return nil
	}
	if err := r.insist(ctx, "UPDATE", config); err != nil {
		return fmt.Errorf("setting %d replicas: %w", config.Replicas, err)
	}
	return nil
}

// settle waits until the stream has all its replicas, and none is moving or behind. It gives up once a node is down.
func (r rebuild) settle(ctx context.Context) (placement, error) {
	for checked := time.Now(); ; {
		var info struct {
			Config  jetstream.StreamConfig `json:"config"`
			Cluster placement              `json:"cluster"`
		}
		err := r.call(ctx, "INFO", nil, &info)
		if err != nil && !store.Unavailable(err) {
			return placement{}, err
		}
		at := info.Cluster
		settled := err == nil && at.Leader != "" && at.Desired == nil && len(at.members()) == info.Config.Replicas
		for _, replica := range at.Replicas {
			settled = settled && replica.Current && !replica.Offline
		}
		if settled {
			return at, nil
		}
		if time.Since(checked) > answerTime/2 {
			if _, err := allNodes(ctx, r.js.Conn()); err != nil {
				return at, err
			}
			checked = time.Now()
		}
		if err := sleep(ctx, pollTime); err != nil {
			return at, err
		}
	}
}

// truncateLogs returns once no replica's Raft log reaches back to before this call. Otherwise a new replica would be
// sent that log, with the deleted messages in it.
//
// NATS has no request for this. It truncates a log every few minutes, and whenever the log passes 8 MB. So this
// pads the log with purges of a long subject, which match nothing.
func (r rebuild) truncateLogs(ctx context.Context, at placement) error {
	if len(at.members()) == 1 { // It has no log.
		return nil
	}
	const padSize, mostPads = 512 << 10, 64
	pad := jetstream.StreamPurgeRequest{Subject: "sluice.padding." + strings.Repeat("x", padSize)}
	_, end, err := r.logs(ctx, at)
	for pads := 0; err == nil; pads++ {
		if pads < mostPads {
			err = r.insist(ctx, "PURGE", pad)
		} else {
			err = sleep(ctx, time.Second)
		}
		var start uint64
		if err == nil {
			start, _, err = r.logs(ctx, at)
		}
		if err == nil && start > end {
			return nil
		}
	}
	return err
}

// logs returns the first and the last index that any replica has in its log.
func (r rebuild) logs(ctx context.Context, at placement) (start, end uint64, err error) {
	var starts []uint64
	for _, node := range at.members() {
		answer, err := askNode(ctx, r.js.Conn(), node, Account, at.Group)
		if err != nil {
			return 0, 0, err
		}
		g, found := answer.find()
		if !found {
			return 0, 0, fmt.Errorf("NATS node %s does not report its replica", node)
		}
		starts, end = append(starts, g.Log.First), max(end, g.Last)
	}
	return slices.Min(starts), end, nil
}

// awaitDropped returns once a node itself says that it has no replica.
func (r rebuild) awaitDropped(ctx context.Context, node, group string) error {
	for began := time.Now(); time.Since(began) < time.Minute; {
		answer, err := askNode(ctx, r.js.Conn(), node, Account, group)
		if _, has := answer.find(); err != nil || !has {
			return err
		}
		if err := sleep(ctx, pollTime); err != nil {
			return err
		}
	}
	return fmt.Errorf("NATS node %s has not dropped its old replica", node)
}

// insist sends a request that is safe to repeat, and waits out an election.
func (r rebuild) insist(ctx context.Context, operation string, request any) error {
	for began := time.Now(); ; {
		err := r.call(ctx, operation, request, new(any))
		if !store.Unavailable(err) || time.Since(began) > time.Minute || sleep(ctx, pollTime) != nil {
			return err
		}
	}
}

// call sends one request about the stream. The client library lacks some of these, and fields of others.
func (r rebuild) call(ctx context.Context, operation string, request, reply any) (err error) {
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	msg, err := r.js.Conn().RequestWithContext(ctx, "$JS.API.STREAM."+operation+"."+r.stream, body)
	if err != nil {
		return err
	}
	var answer struct{ Error *jetstream.APIError }
	if err := json.Unmarshal(msg.Data, &answer); err != nil {
		return err
	}
	if answer.Error != nil {
		return answer.Error
	}
	return json.Unmarshal(msg.Data, reply)
}
