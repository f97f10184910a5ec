// Package adminv1 holds the messages of the admin API.
package adminv1

// Current returns the revision in force, or nil if there is none.
func (h *History) Current() *Revision {
	if revisions := h.GetRevisions(); len(revisions) > 0 && revisions[0].Digest != "" {
		return revisions[0]
	}
	return nil
}
