package standin

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// Decode reads a request's JSON, and refuses an unknown field.
func Decode(r *http.Request, into any) error {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// HasTags reports whether an instance has all of these.
func (m *Machine) HasTags(tags map[string]string) bool {
	for name, value := range tags {
		if m.Tags[name] != value {
			return false
		}
	}
	return true
}

// Page lists the instances that have some tags, one at a time so that every
// client has to page. The next cursor is nil at the end.
func (f *Fleet) Page(tags map[string]string, cursor string) (page []*Machine, next *string) {
	page = slices.DeleteFunc(f.List(), func(m *Machine) bool { return m.ID <= cursor || !m.HasTags(tags) })
	if len(page) <= 1 {
		return page, nil
	}
	first := slices.MinFunc(page, func(a, b *Machine) int { return strings.Compare(a.ID, b.ID) })
	return []*Machine{first}, &first.ID
}
