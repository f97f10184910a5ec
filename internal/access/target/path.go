package target

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"
)

const maxPath = 8 << 10

// Path returns the canonical form of a URL's escaped path: needless escapes
// decoded, dot segments and doubled slashes resolved, and ";" escaped so that
// no server takes it for a parameter. A path in which some server could still
// find a dot segment is refused.
func Path(escaped string) (string, error) {
	if len(escaped) > maxPath {
		return "", fmt.Errorf("a path has at most %d bytes", maxPath)
	}
	var b strings.Builder
	for i := 0; i < len(escaped); i++ {
		c, literal := escaped[i], unreserved+"/!$&'()*+,=:@"
		if c == '%' {
			n, err := strconv.ParseUint(escaped[i+1:min(i+3, len(escaped))], 16, 8)
			if err != nil || i+3 > len(escaped) {
				return "", errors.New("the path has a % that is not followed by two hex digits")
			}
			c, literal, i = byte(n), unreserved, i+2
		}
		switch {
		case c < ' ' || c == 0x7f:
			return "", errors.New("the path has a control character")
		case strings.IndexByte(literal, c) >= 0:
			b.WriteByte(c)
		default:
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	given := b.String()
	clean := path.Clean("/" + given)
	if last := given[strings.LastIndexByte(given, '/')+1:]; clean != "/" && (last == "" || last == "." || last == "..") {
		clean += "/"
	}
	if hidesDotSegment(clean) {
		return "", errors.New(`the path has a "." or ".." that servers read in different ways`)
	}
	return clean, nil
}

// hidesDotSegment reads a path as the most lenient server would.
func hidesDotSegment(p string) bool {
	lenient := strings.NewReplacer("%25", "%", "%2E", ".", "%2e", ".", "%2F", "/", "%2f", "/",
		"%5C", "/", "%5c", "/", "%3B", "/", "%3b", "/", "%20", "")
	for range 3 {
		p = lenient.Replace(p)
	}
	for segment := range strings.SplitSeq(p, "/") {
		if segment == "." || segment == ".." {
			return true
		}
	}
	return false
}

// Below reports whether path is prefix or lies under it, by whole segments.
func Below(path, prefix string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(prefix, "/")+"/")
}

// A Repository is a git repository served over HTTP or HTTPS.
type Repository struct {
	Origin
	// Path begins with a slash and ends in neither a slash nor ".git".
	Path string
}

// ParseRepository reads a repository's URL. The SSH forms, git@host:owner/name
// and ssh://git@host/owner/name, name the same repository over HTTPS.
func ParseRepository(s string) (Repository, error) {
	r, err := ParsePrefix(s)
	if err == nil && r.Path == "" {
		return Repository{}, errors.New("the URL names a host but no repository")
	}
	return r, err
}

// ParsePrefix is like [ParseRepository], but accepts a URL with no path.
func ParsePrefix(s string) (Repository, error) {
	origin, p, err := ParseURL(overHTTPS(s))
	if err != nil {
		return Repository{}, err
	}
	p = strings.TrimSuffix(strings.TrimSuffix(p, "/"), ".git")
	if !only(strings.ReplaceAll(p, "%20", ""), unreserved+"/+@") || strings.Contains(p+"/", ".git/") ||
		p != "" && path.Clean(p) != p || p == "/" {
		return Repository{}, fmt.Errorf("%q is not the path of a repository", p)
	}
	return Repository{origin, p}, nil
}

func overHTTPS(s string) string {
	if u, err := url.Parse(s); err == nil && u.Scheme == "ssh" {
		if _, secret := u.User.Password(); !secret {
			return "https://" + Endpoint{Host: u.Hostname()}.Name() + u.EscapedPath()
		}
	}
	if rest, ok := strings.CutPrefix(s, "git@"); ok {
		if host, p, ok := strings.Cut(rest, ":"); ok {
			return "https://" + host + "/" + p
		}
	}
	return s
}

func (r Repository) String() string { return r.Origin.String() + r.Path }

// Within reports whether r is prefix or lies under it.
func (r Repository) Within(prefix Repository) bool {
	return r.Origin == prefix.Origin && Below(r.Path, prefix.Path)
}

const maxRef = 255

// CheckRef reports why git would not take name as a branch, tag or commit, or
// would take it as an option or a refspec.
func CheckRef(name string) error {
	if len(name) > maxRef {
		return fmt.Errorf("a ref has at most %d bytes", maxRef)
	}
	bad := name == "@" || strings.HasPrefix(name, "-") || strings.HasPrefix(name, "+") || strings.HasSuffix(name, ".") ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.ContainsAny(name, ` ~^:?*[\`) ||
		strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' })
	for part := range strings.SplitSeq(name, "/") {
		bad = bad || part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	}
	if bad {
		return fmt.Errorf("%q is not the name of a branch, tag or commit", name)
	}
	return nil
}
