package sessions

import (
	"slices"

	"google.golang.org/protobuf/proto"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
	"github.com/sluice-run/sluice/internal/request"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Lacking returns the mounts that are not among others.
func Lacking(mounts, others []*sluicev1.Mount) []*sluicev1.Mount {
	return slices.DeleteFunc(slices.Clone(mounts), func(mount *sluicev1.Mount) bool {
		return slices.ContainsFunc(others, func(other *sluicev1.Mount) bool { return proto.Equal(mount, other) })
	})
}

// inheritVolumes gives a turn the volumes that its session has, and those that the turns before it will attach, so that
// policy judges all that it can reach.
func inheritVolumes(r *sluicev1.Request, record *innerv1.SessionRecord, turn uint64) error {
	r.Volumes = append(Lacking(record.Session.Volumes, r.Volumes), r.Volumes...)
	for _, earlier := range record.Tickets {
		if earlier.Turn < turn {
			r.Volumes = append(Lacking(earlier.Volumes, r.Volumes), r.Volumes...)
		}
	}
	if err := request.CheckVolumes(r); err != nil {
		return Refuse(sluicev1.Status_STATUS_INVALID, "session", "with the volumes that session %s has, %v", r.Session, err)
	}
	return nil
}
