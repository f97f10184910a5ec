package server

import (
	"fmt"

	"github.com/sluice-run/sluice/sandboxes/volumecache"
)

// openVolumeCache returns the worker's cache of volumes, or nil if it is to have none.
func (s *Server) openVolumeCache() (*volumecache.Cache, error) {
	var limit int64
	if megabytes := s.Config.Dispatch.VolumeCacheMB; megabytes != nil {
		if limit = int64(*megabytes) << 20; limit <= 0 {
			return nil, nil
		}
	}
	if s.Only != nil {
		return nil, nil
	}
	cache, err := volumecache.Open(s.Config.Dispatch.StateDir, limit)
	if err != nil {
		return nil, fmt.Errorf("dispatch.state_dir: %w", err)
	}
	s.onClose(func() {
		if err := cache.Close(); err != nil {
			s.Log.Warn("cannot remove the cache of volumes", "error", err)
		}
	})
	return cache, nil
}
