package server

import (
	"runtime"

	"github.com/sluice-run/sluice/internal/fair"
	"github.com/sluice-run/sluice/pipeline"
)

// analysisSlots leaves room for quick jobs beside the long ones, of which a tenant runs one for each core.
func analysisSlots() int { return max(16, 4*runtime.GOMAXPROCS(0)) }

// reserve returns how many of a step's slots are kept for tenants that hold none.
func (s *Server) reserve(step string, slots int) int {
	_, isDispatch := pipeline.BackendOf(step)
	switch configured := s.Config.Dispatch.ReservedSlots; {
	case isDispatch && configured != nil:
		return *configured
	case s.embedded != nil && len(s.Config.Tenants) <= 1: // There is nobody to keep them for.
		return 0
	}
	return fair.Reserve(slots)
}
