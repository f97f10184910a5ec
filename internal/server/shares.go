package server

import (
	"runtime"

	"github.com/sluice-run/sluice/internal/fair"
	"github.com/sluice-run/sluice/pipeline"
)

// analysisSlots leaves room for quick jobs beside the long ones, of which a tenant runs one for each core.
func analysisSlots() int { return max(16, 4*runtime.GOMAXPROCS(0)) }

// hasOneTenant reports whether that is known. The accounts of an outside NATS server are not.
func (s *Server) hasOneTenant() bool { return s.embedded != nil && len(s.Config.Tenants) <= 1 }

// sharesHost reports whether a worker is to keep room for other tenants.
func (s *Server) sharesHost() bool {
	if configured := s.Config.Dispatch.ReservedSlots; configured != nil {
		return *configured > 0
	}
	return !s.hasOneTenant()
}

// reserve returns how many of a step's slots are kept for tenants that hold none.
func (s *Server) reserve(step string, slots int) int {
	_, isDispatch := pipeline.BackendOf(step)
	switch configured := s.Config.Dispatch.ReservedSlots; {
	case isDispatch && configured != nil:
		return *configured
	case s.hasOneTenant(): // There is nobody to keep them for.
		return 0
	}
	return fair.Reserve(slots)
}
