package egress

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/sluice-run/sluice/sandboxes"
)

const (
	aptConfigPath = sandboxes.HomeDir + "/.sluice/apt.conf"
	aptKeyPath    = sandboxes.HomeDir + "/.sluice/apt-key"
	// ownRelease stands for the release of the sandbox's template. Its sudo fills that in, and writes the list of sources.
	ownRelease = "{release}"
)

// aptConfig is read before the template's own settings. It keeps small what a session has to save. The disk does
// not outlive a crash, so dpkg need not wait for it.
const aptConfig = `Dir::Etc::SourceList "/.sluice/sources.list";
Acquire::https::CaInfo "` + caPath + `";
Acquire::Languages "none";
Acquire::GzipIndexes "true";
Dir::Cache::srcpkgcache "";
APT::Keep-Downloaded-Packages "false";
DPkg::Options:: "--force-unsafe-io";
`

// An AptConfig is a Debian package index.
type AptConfig struct {
	IndexConfig `yaml:",inline"`
	// Suites may name "{release}", which is that of the sandbox's template, and is the default. One that ends in "/" is
	// the folder of a flat repository.
	Suites []string `yaml:"suites"`
	// Components are those of each suite. The default is main.
	Components []string `yaml:"components"`
	// KeyFile holds the public key that signs the index, if the templates do not have it.
	KeyFile string `yaml:"key_file"`
	// Trusted accepts an index that is not signed.
	Trusted bool `yaml:"trusted"`
}

var aptWord = regexp.MustCompile(`^[A-Za-z0-9._+~/-]+$`)

func (c AptConfig) compile() (*index, error) {
	x, err := c.IndexConfig.compile("apt")
	if err != nil {
		return nil, err
	}
	if len(c.Suites) == 0 {
		c.Suites = []string{ownRelease}
	}
	if len(c.Components) == 0 {
		c.Components = []string{"main"}
	}
	for i, suite := range c.Suites {
		if !aptWord.MatchString(strings.ReplaceAll(suite, ownRelease, "x")) {
			return nil, fmt.Errorf("suites[%d]: %q is not the name of a suite, such as %q or trixie-updates", i, suite, ownRelease)
		}
	}
	for i, component := range c.Components {
		if !aptWord.MatchString(component) {
			return nil, fmt.Errorf("components[%d]: %q is not the name of a component, such as main", i, component)
		}
	}
	if c.Trusted && c.KeyFile != "" {
		return nil, errors.New("trusted: an index that has a key_file is checked with that: set one of them")
	}
	x.apt = &c
	return x, nil
}

// aptKey is the public key of an index. apt tells its form by the name of its file.
type aptKey []byte

func (c *AptConfig) readKey() (aptKey, error) {
	if c == nil || c.KeyFile == "" {
		return nil, nil
	}
	key, err := os.ReadFile(c.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("packages.apt.key_file: %w", err)
	}
	// Every sandbox gets a copy. The first packet of a binary key says what it is, in one of two forms.
	isPublic := len(key) > 0 && (key[0] == 0xc6 || key[0]&0xfc == 0x98)
	if !isPublic && !aptKey(key).isText() || strings.Contains(string(key), "PRIVATE KEY") {
		return nil, errors.New("packages.apt.key_file: it must hold only a public OpenPGP key, as `gpg --export` writes it")
	}
	return key, nil
}

func (k aptKey) isText() bool {
	return strings.Contains(string(k), "-----BEGIN PGP PUBLIC KEY BLOCK-----")
}

func (k aptKey) path() string {
	if k.isText() {
		return aptKeyPath + ".asc"
	}
	return aptKeyPath + ".gpg"
}

func (x *index) aptEnv() []string {
	head := "deb "
	if x.apt.Trusted {
		head += "[trusted=yes] "
	} else if x.aptKey != nil {
		head += "[signed-by=" + x.aptKey.path() + "] "
	}
	var sources []string
	for _, suite := range x.apt.Suites {
		line := head + x.url + " " + suite
		if !strings.HasSuffix(suite, "/") {
			line += " " + strings.Join(x.apt.Components, " ")
		}
		sources = append(sources, line)
	}
	return []string{"APT_CONFIG=" + aptConfigPath, "SLUICE_APT_SOURCES=" + strings.Join(sources, ";"), "DEBIAN_FRONTEND=noninteractive"}
}

func (s *Session) aptFiles() (files []File) {
	for _, x := range s.indexes {
		if x.apt != nil {
			files = append(files, File{aptConfigPath, []byte(aptConfig)})
		}
		if x.aptKey != nil {
			files = append(files, File{x.aptKey.path(), x.aptKey})
		}
	}
	return files
}
