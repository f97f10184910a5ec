package provider

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/sluice-run/sluice/internal/textfile"
	"github.com/sluice-run/sluice/sandboxes"
	"github.com/sluice-run/sluice/sandboxes/hosted"
)

// Key reads the API key, from the provider's usual variable unless the
// configuration names another place. Its errors never quote the key.
func Key(config hosted.Config, usual string) (string, error) {
	if config.APIKeyEnv != "" && config.APIKeyFile != "" {
		return "", fmt.Errorf("%w: give api_key_env or api_key_file, not both", sandboxes.ErrUnavailable)
	}
	variable := cmp.Or(config.APIKeyEnv, usual)
	key, source := os.Getenv(variable), "the variable "+variable
	if variable != strings.ToUpper(variable) {
		source = "the variable that api_key_env names" // which may be the key itself, pasted there
	}
	if config.APIKeyFile != "" {
		text, err := textfile.Read(config.APIKeyFile)
		if err != nil {
			return "", fmt.Errorf("%w: api_key_file: %w", sandboxes.ErrUnavailable, err)
		}
		key, source = string(text), "the file "+config.APIKeyFile
	}
	switch key = strings.TrimSpace(key); {
	case key == "":
		return "", fmt.Errorf("%w: there is no API key in %s", sandboxes.ErrUnavailable, source)
	case strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", fmt.Errorf("%w: %s must hold the API key alone, as one word of ASCII", sandboxes.ErrUnavailable, source)
	}
	return key, nil
}

// URL checks the address in a setting, and returns it with no final slash. It
// refuses one that would carry a key over a network in the clear.
func URL(setting, address string) (string, error) {
	u, err := url.Parse(address)
	if err == nil && u.Hostname() != "" && u.User == nil && !strings.ContainsAny(address, "?#") {
		if u.Scheme == "https" || u.Scheme == "http" && isLoopback(address) {
			return strings.TrimRight(address, "/"), nil
		}
	}
	return "", fmt.Errorf("%w: %s must be an https:// address with no login or query (http:// is for loopback only)",
		sandboxes.ErrUnavailable, setting)
}

func isLoopback(address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name is no loopback address
	return ip.IsLoopback() || u.Hostname() == "localhost"
}
