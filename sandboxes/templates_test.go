package sandboxes

import "testing"

func TestLanguage(t *testing.T) {
	template := Template{Languages: []Language{{Name: "python", File: "app.py"}, {Name: "c", Aliases: []string{"c17"}, File: "main.c"}}}
	for name, want := range map[string]string{"PY": "app.py", "C17": "main.c", "Node": "main.js", "cobol": "", "": ""} {
		if l, ok := template.Language(name); l.File != want || ok != (want != "") {
			t.Errorf("%q: got %+v, %v", name, l, ok)
		}
	}
}
