package policy

import (
	"fmt"
	"math"

	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// Mount is one of a request's volumes. Its path is absolute.
type Mount struct {
	Name  string `json:"name"`
	Path  string `json:"path"`
	Write bool   `json:"write"`
}

func mountsOf(r *sluicev1.Request) []Mount {
	mounts := []Mount{}
	for _, mount := range r.Volumes {
		mounts = append(mounts, Mount{mount.Name, mount.Path, mount.Write})
	}
	return mounts
}

// UnanalyzedVolumes lists a request's volumes, whose files can run and are read by no analyzer.
func UnanalyzedVolumes(r *sluicev1.Request) (items []Unanalyzed) {
	for _, mount := range r.Volumes {
		items = append(items, Unanalyzed{Kind: "volume", Path: mount.Name, Message: "the volume's files are not analysed"})
	}
	return items
}

// A volumeRule is one member of the `volumes` set. Of each number the lowest applies.
type volumeRule struct {
	SizeMB    *float64 `json:"size_mb"`
	PerTenant *float64 `json:"per_tenant"`
}

// grantVolumes bounds a request's volumes, or says why it is denied.
func grantVolumes(grant *sluicev1.Grant, rules []volumeRule, request *sluicev1.Request) (deny []*sluicev1.Reason, err error) {
	if len(request.Volumes) == 0 {
		return nil, nil
	}
	if len(rules) == 0 {
		return append(deny, pipeline.Reason(stageAdmission, "not-granted",
			"a volume is not granted by any `volumes` rule of the policy")), nil
	}
	size, count := math.Inf(1), math.Inf(1)
	for _, rule := range rules {
		if rule.SizeMB != nil {
			size = min(size, *rule.SizeMB)
		}
		if rule.PerTenant != nil {
			count = min(count, *rule.PerTenant)
		}
	}
	if min(size, count) < 0 || max(size, count) > math.MaxInt32 {
		return nil, fmt.Errorf("volumes: a rule must set size_mb, and one per_tenant, from 0 to %d", math.MaxInt32)
	}
	grant.Volumes = &sluicev1.VolumeGrant{SizeMb: int32(size), PerTenant: int32(count)}
	return nil, nil
}
