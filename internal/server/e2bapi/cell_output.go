package e2bapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	sluice "github.com/sluice-run/sluice/clients/go"
)

// linePatience is how long the start of a line waits for its end. Programs take each message for whole lines, but a
// progress bar must show too.
const linePatience = 200 * time.Millisecond

// A cellOutput writes the reply to a cell: one JSON object on each line.
type cellOutput struct {
	w     http.ResponseWriter
	began bool

	// mu guards all of it against the timers, until stop.
	mu sync.Mutex
	// partial holds, by stream, the start of a line or of a character whose end has not come.
	partial map[string][]byte
	timers  map[string]*time.Timer
}

func newCellOutput(w http.ResponseWriter) *cellOutput {
	return &cellOutput{w: w, partial: map[string][]byte{}, timers: map[string]*time.Timer{}}
}

func (o *cellOutput) begin() {
	if !o.began {
		o.began = true
		o.w.Header().Set("Content-Type", "application/x-ndjson")
		o.w.WriteHeader(http.StatusOK)
	}
}

func (o *cellOutput) line(value map[string]any) error {
	o.begin()
	return json.NewEncoder(o.w).Encode(value)
}

func outputLine(stream string, text []byte) map[string]any {
	return map[string]any{"type": stream, "text": string(text), "timestamp": time.Now().UnixNano()}
}

func (o *cellOutput) event(e *sluice.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch e.Type {
	case "start":
		o.begin()
		return http.NewResponseController(o.w).Flush()
	case "output":
		held := len(o.partial[e.Stream])
		o.partial[e.Stream] = append(o.partial[e.Stream], e.Data...)
		if end := bytes.LastIndexByte(e.Data, '\n'); end >= 0 {
			if err := o.release(e.Stream, held+end+1); err != nil {
				return err
			}
		}
		if len(o.partial[e.Stream]) > 0 && o.timers[e.Stream] == nil {
			o.releaseLater(e.Stream)
		}
	}
	return nil
}

// release sends the first n bytes that a stream holds.
func (o *cellOutput) release(stream string, n int) error {
	if timer := o.timers[stream]; timer != nil {
		timer.Stop()
		delete(o.timers, stream)
	}
	if n == 0 {
		return nil
	}
	text := o.partial[stream]
	o.partial[stream] = slices.Clone(text[n:])
	if err := o.line(outputLine(stream, text[:n])); err != nil {
		return err
	}
	return http.NewResponseController(o.w).Flush()
}

func (o *cellOutput) releaseLater(stream string) {
	var timer *time.Timer
	timer = time.AfterFunc(linePatience, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.timers[stream] == timer {
			_ = o.release(stream, wholeCharacters(o.partial[stream])) // The next write fails too, and is reported.
		}
	})
	o.timers[stream] = timer
}

// stop follows the last event. After it, no timer writes.
func (o *cellOutput) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.timers)
}

// rest returns the lines of what has been held back.
func (o *cellOutput) rest() (lines []map[string]any) {
	for stream, text := range o.partial {
		if len(text) > 0 {
			lines = append(lines, outputLine(stream, text))
		}
	}
	return lines
}

// wholeCharacters returns the length of a text without a last character that is incomplete.
func wholeCharacters(text []byte) int {
	for i := len(text) - 1; i >= 0 && i > len(text)-utf8.UTFMax; i-- {
		if utf8.RuneStart(text[i]) && !utf8.FullRune(text[i:]) {
			return i
		}
	}
	return len(text)
}
