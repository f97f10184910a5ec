package meter

import (
	"bytes"
	"testing"
)

// That metered modules run and stop is tested through the host, in package plugins.

// An operand that looks like a loop must not be taken for one, or the other way round.
func TestOperandsAreSkipped(t *testing.T) {
	m := meter{fuel: 9, stop: 10, yield: 11, charge: 12}
	check := m.spend(nil, constant(nil, 1))
	loops := func(n int) []byte { return bytes.Repeat([]byte{opLoop}, n) }
	for name, instruction := range map[string][]byte{
		"i64.const":      {0x42, 0x83, 0x83, opLoop},
		"f32.const":      append([]byte{0x43}, loops(4)...),
		"f64.const":      append([]byte{0x44}, loops(8)...),
		"br_table":       append([]byte{opBrTable, 2}, loops(3)...),
		"i32.load":       {0x28, opLoop, 0x83, opLoop},
		"block":          {opBlock, opLoop},
		"select":         {opTypedSelect, 1, typeI32},
		"table.size":     {opBulk, 16, opLoop},
		"v128.const":     append([]byte{opVector, 12}, loops(16)...),
		"v128.load_lane": append([]byte{opVector, 84}, loops(3)...),
		"extract_lane":   {opVector, 21, opLoop},
		"i32x4.add":      {opVector, 0xae, 1},
	} {
		body := append(append([]byte{0}, instruction...), opLoop, typeNone)
		got, err := m.function(nil, body)
		if want := append(bytes.Clone(body), check...); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got % x, %v", name, got, err)
		}
	}
}

func TestLaterProposalsAreRefused(t *testing.T) {
	for name, body := range map[string][]byte{
		"tail call":       {0, 0x12, 0},
		"atomic wait":     {0, 0xfe, 1, 2, 0},
		"typed reference": {0, opBlock, 0x63, 0},
		"too many locals": {1, 0xff, 0xff, 0xff, 0x7f, typeI32},
	} {
		if _, err := (meter{}).function(nil, body); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func FuzzInstrument(f *testing.F) {
	f.Add([]byte("\x01\x04\x01\x60\x00\x00\x03\x02\x01\x00\x05\x03\x01\x00\x01\x0a\x09\x01\x07\x00\x03\x40\x0c\x00\x0b\x0b"))
	f.Add([]byte("\x02\x07\x01\x01a\x01b\x00\x00\x04\x04\x01\x70\x00\x01\x05\x03\x01\x00\x01\x00\x05\x04name"))
	f.Fuzz(func(t *testing.T, sections []byte) {
		out, err := Instrument(append([]byte(header), sections...))
		if err == nil && !bytes.Contains(out, []byte(StopGlobal)) {
			t.Error("the module cannot be stopped")
		}
	})
}

func TestJoinData(t *testing.T) {
	segment := func(offset uint32, text string) string {
		return string(sized(append(constant([]byte{0}, offset), opEnd), []byte(text)))
	}
	got := joinData(vector{3, []byte(segment(100, "ab") + segment(104, "c") + segment(900, "d"))})
	if got.count != 2 || string(got.items) != segment(100, "ab\x00\x00c")+segment(900, "d") {
		t.Errorf("got %d segments: %q", got.count, got.items)
	}
	for name, second := range map[string]string{
		"overlapping": segment(2, "c"),
		"passive":     "\x01\x01c",
		"negative":    "\x00\x41\x41\x0b\x01c",
	} {
		items := segment(1, "ab") + second
		if got := joinData(vector{2, []byte(items)}); got.count != 2 || string(got.items) != items {
			t.Errorf("%s segments were changed: %q", name, got.items)
		}
	}
}
