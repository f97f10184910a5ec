package server

import (
	"fmt"
	"strings"
)

// drainStores has the stores and the embedded server put what is left of the disk at the service of a clean stop.
func (s *Server) drainStores() {
	if s.embedded != nil {
		s.embedded.Drain()
	}
	for _, st := range s.monitor.stores {
		st.Space.Drain()
		st.Losses.Begin()
	}
}

// Stop is [Server.Close], and fails if a session or a run was lost on the way.
func (s *Server) Stop() error {
	s.Close()
	var lost []string
	for _, st := range s.monitor.stores {
		lost = append(lost, st.Losses.All()...)
	}
	if len(lost) == 0 {
		return nil
	}
	const named = 10
	if len(lost) > named {
		lost = append(lost[:named], fmt.Sprintf("and %d more", len(lost)-named))
	}
	return fmt.Errorf("stopped, but lost %s", strings.Join(lost, ", "))
}
