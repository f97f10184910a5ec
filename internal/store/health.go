package store

import (
	"context"
	"sync"
)

// StreamHealth says how large a stream is, and how well it is replicated.
type StreamHealth struct {
	Name     string `json:"name"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
	LastSeq  uint64 `json:"-"`
	// Current counts the Replicas that are up to date. It is zero if no leader answers.
	Replicas int `json:"replicas"`
	Current  int `json:"current"`
}

// Health describes every stream and bucket.
func (s *Store) Health(ctx context.Context) []StreamHealth {
	configs := Streams()
	all := make([]StreamHealth, len(configs))
	var asking sync.WaitGroup
	for i, config := range configs {
		asking.Go(func() {
			all[i] = StreamHealth{Name: config.Name, Replicas: Layout{}.Copies(s.Conn)}
			stream, err := s.JS.Stream(ctx, config.Name)
			if err != nil {
				return
			}
			info := stream.CachedInfo()
			all[i] = StreamHealth{config.Name, info.State.Msgs, info.State.Bytes, info.State.LastSeq, info.Config.Replicas, 1}
			if info.Cluster == nil {
				return
			}
			for _, peer := range info.Cluster.Replicas {
				if peer.Current && !peer.Offline {
					all[i].Current = min(all[i].Current+1, all[i].Replicas)
				}
			}
		})
	}
	asking.Wait()
	return all
}
