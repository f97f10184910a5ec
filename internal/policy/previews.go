package policy

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
	"github.com/sluice-run/sluice/sandboxes"
)

// A previewRule is one member of the `previews` set. The shortest life applies,
// and a port must be in every list that is not empty.
type previewRule struct {
	LifetimeSeconds float64 `json:"lifetime_seconds"`
	Ports           []int32 `json:"ports"`
}

// gatewayPort is never exposed: a viewer would have the session's network and credentials.
var gatewayPort = int32(netip.MustParseAddrPort(sandboxes.ProxyAddr).Port())

// MayExpose reports whether a grant, which may be nil, lets a port be a preview.
func MayExpose(grant *sluicev1.PreviewGrant, port int32) bool {
	return grant != nil && port != gatewayPort && (len(grant.Ports) == 0 || slices.Contains(grant.Ports, port))
}

// grantPreviews says what a turn's session may expose, whether or not the turn asks,
// because that also decides which of its open previews stay.
func grantPreviews(grant *sluicev1.Grant, rules []previewRule, request *sluicev1.Request) (deny []*sluicev1.Reason, err error) {
	const longest = 366 * 24 * time.Hour
	lifetime, ports, anyPort := longest, []int32(nil), true
	for _, rule := range rules {
		if rule.LifetimeSeconds < 1 || rule.LifetimeSeconds > longest.Seconds() {
			return nil, errors.New("previews: each rule must set lifetime_seconds, from 1 to a year")
		}
		lifetime = min(lifetime, time.Duration(rule.LifetimeSeconds*float64(time.Second)))
		if len(rule.Ports) > 0 && anyPort {
			ports, anyPort = slices.Clone(rule.Ports), false
		} else if len(rule.Ports) > 0 {
			ports = slices.DeleteFunc(ports, func(port int32) bool { return !slices.Contains(rule.Ports, port) })
		}
	}
	if request.Session != "" && len(rules) > 0 && (anyPort || len(ports) > 0) {
		grant.Previews = &sluicev1.PreviewGrant{Lifetime: durationpb.New(lifetime), Ports: ports}
	}
	for _, port := range request.Expose {
		switch {
		case MayExpose(grant.Previews, port):
		case port == gatewayPort:
			deny = append(deny, pipeline.Reason(stageAdmission, "previews", "port %d is the sandbox's own way out: serve on another", port))
		case len(rules) == 0:
			return append(deny, pipeline.Reason(stageAdmission, "previews",
				"previews are off: leave `expose` out, or have settings.previews.enabled set")), nil
		default:
			deny = append(deny, pipeline.Reason(stageAdmission, "previews",
				"port %d may not be exposed: use one of %v, or have it added to settings.previews.ports", port, ports))
		}
	}
	return deny, nil
}
