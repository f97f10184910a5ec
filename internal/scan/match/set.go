package match

import "math/bits"

// Set is a set of bytes.
type Set [4]uint64

var (
	// Any holds every byte.
	Any = Set{}.Not()
	// Word holds the bytes that \w matches.
	Word = SetOf("a-zA-Z0-9_")

	ascii        = SetOf("\x00-\x7F")
	continuation = SetOf("\x80-\xBF")
)

// SetOf reads bytes and ranges such as "a-z_". A dash at either end is itself.
func SetOf(spec string) Set {
	var s Set
	for i := 0; i < len(spec); i++ {
		if i+2 < len(spec) && spec[i+1] == '-' {
			s.addRange(rune(spec[i]), rune(spec[i+2]))
			i += 2
		} else {
			s.Add(spec[i])
		}
	}
	return s
}

// Has reports whether b is in the set.
func (s *Set) Has(b byte) bool { return s[b>>6]>>(b&63)&1 != 0 }

// Add puts b in the set.
func (s *Set) Add(b byte) { s[b>>6] |= 1 << (b & 63) }

func (s *Set) addRange(lo, hi rune) {
	for b := lo; b <= hi; b++ {
		s.Add(byte(b))
	}
}

// Or returns the union of two sets.
func (s Set) Or(t Set) Set { return Set{s[0] | t[0], s[1] | t[1], s[2] | t[2], s[3] | t[3]} }

// And returns the intersection of two sets.
func (s Set) And(t Set) Set { return Set{s[0] & t[0], s[1] & t[1], s[2] & t[2], s[3] & t[3]} }

// Not returns the bytes that s lacks.
func (s Set) Not() Set { return Set{^s[0], ^s[1], ^s[2], ^s[3]} }

// Len returns the number of bytes in the set.
func (s Set) Len() int {
	return bits.OnesCount64(s[0]) + bits.OnesCount64(s[1]) + bits.OnesCount64(s[2]) + bits.OnesCount64(s[3])
}

// Common returns the bits in which all bytes of the set agree, and their values.
func (s Set) Common() (mask, value byte) {
	mask = 0xFF
	for i, ones := range withBit {
		switch s.And(ones) {
		case s:
			value |= 1 << i
		case Set{}:
		default:
			mask &^= 1 << i
		}
	}
	return mask, value
}

// withBit holds, for each bit, the bytes in which it is set.
var withBit = func() (sets [8]Set) {
	for b := range 256 * len(sets) {
		if i := b / 256; b>>i&1 != 0 {
			sets[i].Add(byte(b))
		}
	}
	return sets
}()

// All yields the bytes of the set in order.
func (s Set) All(yield func(byte) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(byte(i<<6 | bits.TrailingZeros64(word))) {
				return
			}
		}
	}
}
