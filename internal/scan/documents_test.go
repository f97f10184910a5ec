package scan

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

// docMarker also takes in the number of a masked key, and the space that parts a marker from "]>".
var docMarker = regexp.MustCompile(`\[REDACTED:[a-z0-9._-]+\] ?`)

var keyNumber = regexp.MustCompile(` \(\d+\)$`)

// sameButMasked reports whether after is before, with markers in place of some parts.
func sameButMasked(before, after string) bool {
	if !docMarker.MatchString(after) {
		return before == after
	}
	parts := docMarker.Split(keyNumber.ReplaceAllString(after, ""), -1)
	for i, part := range parts {
		parts[i] = regexp.QuoteMeta(part)
	}
	return regexp.MustCompile(`(?s)^` + strings.Join(parts, ".+") + `$`).MatchString(before)
}

func compareDocuments(f docFormat, before []docToken, masked string) error {
	after, err := f.parse(masked)
	if err != nil {
		return err
	}
	for i := range min(len(before), len(after)) {
		if before[i].kind != after[i].kind || !sameButMasked(before[i].text, after[i].text) {
			return fmt.Errorf("%q became %q", before[i], after[i])
		}
	}
	if len(before) != len(after) {
		return fmt.Errorf("%d tokens became %d", len(before), len(after))
	}
	return nil
}

func TestDocumentsKeepTheirStructure(t *testing.T) {
	for _, f := range docFormats {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			changed, total := 0, rounds(100)
			for seed := range uint64(total) {
				g := seeded(seed)
				text := f.write(g)
				before, err := f.parse(text)
				if err != nil {
					continue // The YAML encoder writes a few documents that its decoder refuses.
				}
				o := Options{Whole: seed%2 == 0}
				out := string(scanAll(t, standard, text, o).Out)
				if err := compareDocuments(f, before, out); err != nil {
					t.Errorf("seed %d: %v\n in: %q\nout: %q", seed, err, text, out)
				}
				if seed%5 == 0 {
					checkCuts(t, []byte(text), o, func() int { return g.IntN(80) }, standard)
				}
				if out != text {
					changed++
				}
			}
			if changed < total*2/3 {
				t.Errorf("only %d of %d documents had a mask", changed, total)
			}
		})
	}
}

func TestNoVendorsTokenTakesADelimiter(t *testing.T) {
	t.Parallel()
	g := seeded(1)
	for _, v := range vendors() {
		name, value := g.vendorToken(v)
		if name != "" {
			name += "="
		}
		for _, edges := range [][2]string{{`["`, `","a"]`}, {"'", "' a"}, {"a,", ",b\n"}, {"<v>", "</v>"}, {"a\n", "\nb"}} {
			text := edges[0] + name + value + edges[1]
			if out := masked(t, text); !strings.HasPrefix(out, edges[0]) || !strings.HasSuffix(out, edges[1]) {
				t.Errorf("%s: %q became %q", v.ID, text, out)
			}
		}
	}
}
