package reader

import (
	"bytes"
	"io"
	"slices"

	"github.com/sluice-run/sluice/internal/scan/unpack/internal/format"
	"github.com/sluice-run/sluice/internal/scan/unpack/internal/wire"
)

// flushAt is how much text is gathered before it is sent.
const flushAt = 4 << 20

// An output gathers the texts of one file. A reader may add to many in turn, and each still comes in a few large parts.
type output struct {
	send  func(wire.Message)
	texts map[textKey]*bytes.Buffer
	// tallies holds one for each column of each table.
	tallies map[textKey][]idTally
	order   []textKey
	size    int
	reasons []format.Reason
}

// A textKey names a text. Each part of it starts with the header.
type textKey struct{ name, header string }

func newOutput(send func(wire.Message)) *output {
	return &output{send: send, texts: map[textKey]*bytes.Buffer{}, tallies: map[textKey][]idTally{}}
}

// line adds a line to the text of that name.
func (o *output) line(name, line string) {
	if line != "" {
		o.add(textKey{name: name}, func(text *bytes.Buffer) { text.WriteString(line) })
	}
}

// add adds the line that write writes.
func (o *output) add(key textKey, write func(*bytes.Buffer)) {
	text := o.texts[key]
	if text == nil {
		text = bytes.NewBufferString(key.header)
		o.texts[key] = text
		o.order = append(o.order, key)
		o.size += len(key.header)
	}
	before := text.Len()
	write(text)
	text.WriteByte('\n')
	o.size += text.Len() - before
	if o.size >= flushAt {
		o.flush()
	}
}

func (o *output) flush() {
	for _, key := range o.order {
		for i := range o.tallies[key] {
			o.tallies[key][i].settle(o.texts[key].Bytes())
		}
		_ = o.part(wire.Text, key.name, o.texts[key]) // A buffer cannot fail.
	}
	clear(o.texts)
	o.order, o.size = nil, 0
}

// file sends a file that lies inside this one. With no name, it is this one's whole content.
func (o *output) file(name string, content io.Reader) error { return o.part(wire.File, name, content) }

func (o *output) part(op wire.Op, name string, content io.Reader) error {
	o.send(wire.Message{Op: op, Name: name})
	defer o.send(wire.Message{Op: wire.End})
	_, err := io.Copy(dataWriter(o.send), struct{ io.Reader }{content}) // A library's WriteTo is less tried than its Read.
	return err
}

type dataWriter func(wire.Message)

func (send dataWriter) Write(p []byte) (int, error) {
	for chunk := range slices.Chunk(p, wire.MaxData) {
		send(wire.Message{Op: wire.Data, Data: chunk})
	}
	return len(p), nil
}

func (o *output) uninspected(reason format.Reason) {
	if !slices.Contains(o.reasons, reason) {
		o.reasons = append(o.reasons, reason)
	}
}
