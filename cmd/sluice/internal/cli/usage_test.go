package cli

import "testing"

func TestACellIsNeverAFormula(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "＝1": "'＝1",
		"\t=1": "\t'=1", " =1": " '=1", "a;=1": "a;'=1", "a\n=1": "a\n'=1", `a;"=1`: `a;"'=1`,
		"u-17": "u-17", "a@example.com": "a@example.com", "": "", "a\x1b[31m": `a\u001b[31m`,
	} {
		if got := spreadsheetText(cell); got != want {
			t.Errorf("%q became %q, want %q", cell, got, want)
		}
	}
}
