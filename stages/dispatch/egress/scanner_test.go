package egress_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// useRealScanner refuses secrets and encrypted files as the DLP stage finds them.
func (w *world) useRealScanner() {
	scanner, err := scan.New(nil)
	w.must(err)
	w.find = func(text []byte) []scan.Finding {
		step, err := scanner.Scan(text, scan.Options{})
		w.must(err)
		return slices.DeleteFunc(step.Findings, func(f scan.Finding) bool { return f.Category != scan.Secret })
	}
	w.scan = func(data []byte) (verdict egress.Verdict, err error) {
		_, err = unpack.New(unpack.Limits{}).Walk(context.Background(), "content",
			bytes.NewReader(data), int64(len(data)), func(part unpack.Part) error {
				if part.Opaque == unpack.Encrypted {
					verdict.Refused = true
					verdict.Findings = append(verdict.Findings, egress.Finding{Class: "opaque", Count: 1})
				}
				if part.Text == nil {
					return nil
				}
				text, err := io.ReadAll(part.Text)
				if err != nil {
					return err
				}
				step, err := scanner.Scan(text, scan.Options{})
				for _, f := range step.Findings {
					if f.Category == scan.Secret {
						verdict.Refused = true
						verdict.Findings = append(verdict.Findings, egress.Finding{Class: f.Class, Count: 1})
					}
				}
				return err
			})
		return verdict, err
	}
}

func (w *world) privateKey() string {
	_, key, err := ed25519.GenerateKey(nil)
	w.must(err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	w.must(err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

// The pieces of a push must keep enough context for the real detectors.
func TestTheRealScannerKnowsWhatAPushAdds(t *testing.T) {
	w, host := gitWorld(t)
	w.useRealScanner()
	host.Commit(app, map[string]string{"fixture": w.privateKey() + "bug\n"})
	r := w.pushing(0)
	r.pushes(host, "sed -i s/bug/fixed/ fixture; git commit -qam fix; git push")

	w.must(r.box.WriteFile(t.Context(), "/home/sandbox/key", 0o600, strings.NewReader(w.privateKey())))
	const push = "; git add -A; git commit -qm key; git push"
	w.has(r.fails("cp ~/key fixture"+push), "private-key in fixture (commit")
	w.has(r.fails("git reset -q --hard HEAD~1; tar czf backup.tgz -C ~ key"+push), "private-key in backup.tgz (commit")
	w.has(r.fails("git reset -q --hard HEAD~1; echo -----BEGIN PGP MESSAGE----- >a.asc"+push), "opaque in a.asc (commit")
}
