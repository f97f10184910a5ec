package main

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

// streams says where a statement's input comes from and its output goes.
type streams struct {
	stdin    string
	file     string // of standard output, if redirected
	appends  bool
	toSocket bool
}

func isSocket(name string) bool {
	return strings.HasPrefix(name, "/dev/tcp/") || strings.HasPrefix(name, "/dev/udp/")
}

// redirect applies a statement's redirections in order. Those of a bare exec last.
func (a *analyzer) redirect(s *syntax.Stmt, stdin string) streams {
	result := streams{stdin: stdin}
	sockets := a.sockets
	if call, ok := s.Cmd.(*syntax.CallExpr); len(s.Redirs) > 0 && (!ok || len(call.Args) != 1 || call.Args[0].Lit() != "exec") {
		sockets = map[string]bool{}
	}
	for _, r := range s.Redirs {
		reads := slices.Contains([]syntax.RedirOperator{syntax.RdrIn, syntax.RdrInOut, syntax.DplIn}, r.Op)
		target, descriptor := a.text(r.Word), "1"
		if r.N != nil {
			descriptor = r.N.Value
		} else if reads {
			descriptor = "0"
		}
		switch {
		case r.Op == syntax.Hdoc || r.Op == syntax.DashHdoc:
			result.stdin = a.hereDocument(r)
		case r.Op == syntax.WordHdoc:
			result.stdin = target + "\n"
		case isSocket(target):
			a.connect(s, target)
			sockets[descriptor] = true
			if r.N == nil && (r.Op == syntax.RdrAll || r.Op == syntax.DplOut) {
				sockets["2"] = true
			}
		case (r.Op == syntax.DplIn || r.Op == syntax.DplOut) && strings.Trim(target, "0123456789-") == "":
			sockets[descriptor] = sockets[target] || a.sockets[target]
			if descriptor == "1" {
				result.file = "/dev/null"
			}
		case reads:
			if content := a.read(s, target); descriptor == "0" {
				result.stdin = content
			}
		case descriptor == "1":
			result.file, result.appends = target, r.Op == syntax.AppOut || r.Op == syntax.AppAll
		default:
			a.write(s, target, unknown)
		}
	}
	if sockets["0"] || a.sockets["0"] && result.stdin == "" {
		result.stdin = fromPeer
	}
	result.toSocket = sockets["1"]
	return result
}

func (a *analyzer) hereDocument(r *syntax.Redirect) string {
	if r.Hdoc == nil {
		return ""
	}
	text := r.Hdoc.Lit()
	if delimiter := r.Word.Lit(); delimiter != "" && !strings.Contains(delimiter, `\`) {
		text = strings.ReplaceAll(a.parts(r.Hdoc.Parts, hereDocument, false), fieldBreak, " ")
	}
	if r.Op != syntax.DashHdoc {
		return text
	}
	var trimmed strings.Builder
	for line := range strings.Lines(text) {
		trimmed.WriteString(strings.TrimLeft(line, "\t"))
	}
	return trimmed.String()
}

// deliver sends a statement's output where it was redirected, and returns what is left.
func (a *analyzer) deliver(s *syntax.Stmt, to streams, stdout string) string {
	switch {
	case to.toSocket:
		a.sendRaw(s, stdout)
	case to.appends:
		a.write(s, to.file, a.files[a.resolve(to.file)]+stdout)
	case to.file != "":
		a.write(s, to.file, stdout)
	default:
		return stdout
	}
	return ""
}

const pseudoFiles wordList = " /dev/null /dev/stdin /dev/stdout /dev/stderr /dev/tty "

// read returns what is known of a file's content.
func (a *analyzer) read(node syntax.Node, name string) string {
	if pseudoFiles.has(name) {
		return ""
	}
	a.report.Can(plugin.Filesystem)
	return a.content(node, name)
}

// content is read for a word that may not be a file's name at all.
func (a *analyzer) content(node syntax.Node, name string) string {
	name = a.resolve(name)
	if content, ok := a.files[name]; ok {
		return content
	}
	if file := credentialFile(name); file != "" {
		a.find(credentialRead, node, "this reads %s, which holds credentials; ask for a secret by name in the request instead", file)
		return credential
	}
	return unknown
}

func (a *analyzer) write(node syntax.Node, name, content string) {
	if pseudoFiles.has(name) {
		return
	}
	a.report.Can(plugin.Filesystem)
	name = a.resolve(name)
	a.checkWrite(node, name)
	if !strings.Contains(name, unknown) {
		a.files[name] = a.bounded(content)
	}
}

const (
	credentialNames wordList = " .ssh .aws .gnupg .kube .azure .netrc .git-credentials .npmrc .pypirc .pgpass "
	credentialPaths wordList = " /.aws/credentials /.kube/config /.docker/config.json /.config/gcloud /.config/gh/hosts.yml " +
		"/etc/shadow /etc/gshadow /application_default_credentials.json /serviceaccount/token /proc/self/environ /proc/1/environ "
)

// credentialFile returns the path, for a message, if it is of a file or folder that holds credentials.
func credentialFile(name string) string {
	dir, base := path.Split(name)
	matches := credentialNames.has(base) && !strings.HasPrefix(name, ".") && dir != ""
	if folder := path.Base(dir); folder == ".ssh" || folder == ".aws" || folder == ".gnupg" {
		matches = base == "*" || strings.HasPrefix(base, "id_") && !strings.HasSuffix(base, ".pub") || strings.HasSuffix(base, ".pem")
	}
	if strings.Contains(name[min(1, len(name)):], "/") {
		for suffix := range strings.FieldsSeq(string(credentialPaths)) {
			matches = matches || strings.HasSuffix(name, suffix)
		}
	}
	if matches {
		return show(name)
	}
	return ""
}

// copyFiles follows content through cp, mv and install.
func (a *analyzer) copyFiles(c command) {
	names := parseOptions(c.args, " -m -o -g -t -S ").operands
	if len(names) < 2 {
		return
	}
	target := names[len(names)-1]
	for _, source := range names[:len(names)-1] {
		content := a.read(c.node, source)
		a.write(c.node, target, content)
		a.write(c.node, target+"/"+path.Base(source), content)
	}
}

// archive follows credentials into what tar or zip makes.
func (a *analyzer) archive(c command) string {
	content, target := unknown, ""
	for i, arg := range c.args {
		if strings.HasPrefix(arg, "--exclude") || i > 0 && c.args[i-1] == "--exclude" {
			continue
		}
		if strings.Contains(arg, ".t") || strings.HasSuffix(arg, ".zip") || strings.HasSuffix(arg, ".gz") {
			target = arg
		} else if strings.Contains(a.content(c.node, arg), credential) {
			content = credential
		}
	}
	if target != "" && content == credential {
		a.write(c.node, target, content)
	}
	return content
}
