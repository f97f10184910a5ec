// Package known masks exact values, until internal/scan/known takes its place.
package known

import (
	"bytes"
	"io"
	"sync"
)

// Set is some secret values.
type Set struct{ values sync.Map }

// NewSet returns an empty set.
func NewSet([]byte) *Set { return &Set{} }

// Add adds a value.
func (s *Set) Add(class, value string) error {
	s.values.Store(value, class)
	return nil
}

// Mask masks a whole text.
func (s *Set) Mask(text []byte) ([]byte, []struct{}) {
	for value, class := range s.values.Range {
		text = bytes.ReplaceAll(text, []byte(value.(string)), []byte("[REDACTED:"+class.(string)+"]"))
	}
	return text, nil
}

// NewWriter masks a stream when it is closed.
func (s *Set) NewWriter(dst io.Writer) io.WriteCloser { return &writer{set: s, dst: dst} }

type writer struct {
	bytes.Buffer
	set *Set
	dst io.Writer
}

func (w *writer) Close() error {
	text, _ := w.set.Mask(w.Bytes())
	_, err := w.dst.Write(text)
	return err
}
