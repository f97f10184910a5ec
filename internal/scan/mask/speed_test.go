package mask

import (
	"strings"
	"testing"
)

// BenchmarkKeep gives what the lexer adds to a scan, for text that leaves it on and text that does not.
func BenchmarkKeep(b *testing.B) {
	for name, line := range map[string]string{
		"log":  "2026-03-02T10:11:12Z WARN connection pool is nearly full, retrying in 20ms\n",
		"json": `{"time":"2026-03-02T10:11:12Z","level":"info","msg":"request done","path":"/api/v2/orders","took_ms":41.25}` + "\n",
		"yaml": "- name: orders\n  image: registry.example/orders:1.2\n  replicas: 3\n",
		"html": `<tr><td class="name">Orders &amp; returns</td><td>41.25</td></tr>` + "\n",
	} {
		b.Run(name, func(b *testing.B) {
			text := []byte(strings.Repeat(line, 32<<10/len(line)))
			b.SetBytes(int64(len(text)))
			var e Editor
			for b.Loop() {
				e.Out = e.Out[:0]
				e.Keep(text)
			}
		})
	}
}
