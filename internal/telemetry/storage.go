package telemetry

import (
	"context"
	"time"

	"github.com/sluice-run/sluice/internal/store"
)

func storage(st *store.Store) scrape {
	failing := gauge("sluice_storage_failing", "1 while writes to the store fail.")
	stored := gauge("sluice_storage_stored_bytes", "What one copy of the store holds.")
	room := gauge("sluice_storage_room_bytes", "What is free for new work. At 0 all of it is refused.")
	held := gauge("sluice_storage_tenant_bytes", "What a tenant holds, while the store is over half full. The rest has no tenant.", "tenant")
	return func(report report) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		space := st.Space.Report(ctx)
		report(failing, flag(space.Failure != ""))
		report(stored, float64(space.Stored))
		if space.Size > 0 {
			report(room, float64(space.Room()))
		}
		rest := space.Stored
		for tenant, size := range space.Tenants {
			report(held, float64(size), tenant)
			rest -= size
		}
		report(held, float64(max(rest, 0)), "")
	}
}
