// Package sluicev1 is version 1 of the wire contract, generated from the
// .proto files beside it. Package wire gives its JSON form.
package sluicev1

import "strings"

// Final reports whether an execution with this status has ended for good.
func (s Status) Final() bool { return s >= Status_STATUS_SUCCEEDED }

// Name returns the status as JSON spells it, such as "out_of_memory".
func (s Status) Name() string {
	return strings.ToLower(strings.TrimPrefix(s.String(), "STATUS_"))
}
