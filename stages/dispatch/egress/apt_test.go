package egress_test

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/sluice-run/sluice/internal/access"
	"github.com/sluice-run/sluice/internal/testutil/testenv"
	"github.com/sluice-run/sluice/stages/dispatch/egress"
)

// buildRepository makes a signed repository of this machine's release. greeter depends on words, and adds a user.
const buildRepository = `
. /etc/os-release
export GNUPGHOME=$PWD/keys; mkdir -m 700 keys; trap 'gpgconf --kill all' EXIT
gpg -q --batch --passphrase '' --quick-generate-key index@example.test ed25519 sign; gpg --export >key
suite=debian/dists/$VERSION_CODENAME; list=main/binary-$(dpkg --print-architecture)/Packages
mkdir -p debian/pool $suite/${list%/*} words/usr/share greeter/usr/bin words/DEBIAN greeter/DEBIAN
echo hello >words/usr/share/greeting
printf '#!/bin/sh\ncat /usr/share/greeting\n' >greeter/usr/bin/greet
printf '#!/bin/sh\nuseradd --system greeter\n' >greeter/DEBIAN/postinst
chmod 755 greeter/usr/bin/greet greeter/DEBIAN/postinst
for name in words greeter; do
	printf 'Package: %s\nVersion: 1+a~b\nArchitecture: all\nMaintainer: index@example.test\nDescription: for a test\n' \
		$name >$name/DEBIAN/control
	[ $name = words ] || echo 'Depends: words' >>$name/DEBIAN/control
	file=pool/${name}_1+a~b_all.deb
	dpkg-deb --root-owner-group --build $name debian/$file
	cat $name/DEBIAN/control >>$suite/$list
	printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' $file $(wc -c <debian/$file) "$(sha256sum debian/$file)" >>$suite/$list
done
printf 'Codename: %s\nComponents: main\nDate: %s\nSHA256:\n %.64s %s %s\n' \
	$VERSION_CODENAME "$(date -Ru)" "$(sha256sum $suite/$list)" $(wc -c <$suite/$list) $list | gpg --clearsign >$suite/InRelease`

func TestApt(t *testing.T) {
	testenv.Tool(t, "runsc")
	testenv.Tool(t, "gpg")
	dir := t.TempDir()
	build := exec.Command("sh", "-ec", buildRepository)
	build.Dir = dir
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	const token = "the-token-of-the-index"
	w := newWorld(t, `packages: {apt: {url: "`+indexOrigin+`/debian", tenants: [default], key_file: "`+dir+`/key"}}`)
	w.config.Packages.Apt.TokenFile = w.file(token)
	w.serve(indexOrigin, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
	}))
	w.useRealScanner() // which must find nothing in apt's own headers
	w.root = true
	r := w.open(egress.Grant{Packages: true}).in("gvisor")
	r.sh("sudo truncate -s 0 /var/lib/dpkg/status") // Reading the lists of this machine's packages would take long.
	found := r.sh(`sudo apt-get update --error-on=any; sudo apt-get install -y greeter; echo "$(greet), $(id -un greeter)"
		sudo sh -c 'env; cat /.sluice/sources.list /home/sandbox/.sluice/apt.conf'`)
	w.has(found, "hello, greeter")
	w.lacks(found, token, "\nW: ")
	for _, record := range r.close() {
		if record.Call.Kind != access.KindPackage || !record.Allowed {
			t.Errorf("recorded %+v", record)
		}
	}
}

func TestBadSettingsForApt(t *testing.T) {
	index := egress.IndexConfig{URL: indexOrigin}
	for want, config := range map[string]egress.AptConfig{
		"packages.apt.url":           {},
		"packages.apt.suites[1]":     {IndexConfig: index, Suites: []string{"{release}-updates", "a;b"}},
		"packages.apt.components[0]": {IndexConfig: index, Components: []string{"main contrib"}},
		"packages.apt.trusted":       {IndexConfig: index, Trusted: true, KeyFile: "key"},
		"packages.apt.key_file":      {IndexConfig: index, KeyFile: "apt_test.go"},
	} {
		_, err := egress.New(egress.Config{Packages: egress.PackagesConfig{Apt: &config}}, egress.Options{})
		if err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}
