package pipeline

import "github.com/sluice-run/sluice/internal/refusal"

// Refuse ends the execution with a refusal's status and reason.
func (x *Execution) Refuse(why *refusal.Error) {
	x.Finish("result", why.Status, why.Reason())
}
