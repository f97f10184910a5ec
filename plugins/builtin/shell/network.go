package main

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	plugin "github.com/sluice-run/sluice/plugins/sdk/go"
)

const (
	curlSends wordList = " -d --data --data-binary --data-raw --data-ascii --data-urlencode --json -F --form -T --upload-file --url "
	// A credential in a header or a certificate is being used, not given away.
	curlValued = curlSends + " -o --output -H --header -u --user -X --request -A --user-agent -e -b -c -m -w -x -E -K -r -C " +
		"--max-time --connect-timeout --retry --proto --cert --key --cacert --netrc-file --unix-socket --oauth2-bearer "
	wgetSends  wordList = " --post-data --post-file --body-data --body-file "
	wgetValued          = wgetSends + " -O --output-document -o -P -U -T -t --header --user --password "

	packageManagers wordList = " apk apt apt-get cargo conda dnf gem git go npm npx pip pip3 pnpm uv yarn yum "
	fetchingVerbs   wordList = " add ci clone download fetch get i install pull push update upgrade "
)

// network judges a command that uses the network, if this is one.
func (a *analyzer) network(c command) (stdout string, ok bool) {
	switch c.name {
	case "curl":
		options := parseOptions(c.args, curlValued)
		file, saves := options.value(" -o --output ")
		return a.transfer(c, options, curlSends, file, saves || options.has(" -O --remote-name ")), true
	case "wget":
		options := parseOptions(c.args, wgetValued)
		file, _ := options.value(" -O --output-document ")
		return a.transfer(c, options, wgetSends, file, true), true
	case "nc", "nc.openbsd", "nc.traditional", "ncat", "netcat", "telnet":
		program, _ := parseOptions(c.args, " -e -c --exec --sh-exec ").value(" -e -c --exec --sh-exec ")
		return a.relay(c, program), true
	case "socat":
		return a.socat(c), true
	case "openssl":
		if slices.Contains(c.args, "s_client") {
			return a.relay(c, ""), true
		}
	case "scp", "rsync", "sftp":
		names := parseOptions(c.args, " -i -o -P -F -e --exclude ").operands
		if len(names) > 1 && strings.Contains(names[len(names)-1], ":") {
			for _, name := range names[:len(names)-1] {
				a.send(c.node, a.read(c.node, name))
			}
		}
		if strings.Contains(strings.Join(names, ""), ":") {
			a.connect(c.node, names...)
		}
		return unknown, true
	case "ssh", "ftp", "mail", "sendmail", "dig", "nslookup", "host", "ping", "whois":
		a.connect(c.node, c.args...)
		a.send(c.node, c.stdin+strings.Join(c.args, " "))
		return unknown, true
	}
	if packageManagers.has(c.name) && slices.ContainsFunc(c.args, fetchingVerbs.has) {
		a.report.Can(plugin.Network)
	}
	return "", false
}

// transfer follows what curl or wget sends, and where the answer goes.
func (a *analyzer) transfer(c command, options options, sends wordList, file string, saves bool) string {
	a.connect(c.node, c.args...)
	a.send(c.node, strings.Join(options.operands, " "))
	for _, option := range options.given {
		if !sends.has(option.name) {
			continue
		}
		a.send(c.node, option.value)
		name, isFile := option.value, option.name == "-T" || strings.HasSuffix(option.name, "-file")
		if at := strings.IndexAny(name, "@<"); at >= 0 && !isFile {
			name, _, _ = strings.Cut(name[at+1:], ";")
			isFile = true
		}
		if rest, ok := strings.CutPrefix(name, "~/"); ok {
			name = home + "/" + rest
		}
		if isFile && name == "-" {
			a.send(c.node, c.stdin)
		} else if isFile {
			a.send(c.node, a.read(c.node, name))
		}
	}

	switch {
	case !saves || file == "-" || file == "/dev/stdout":
		return downloaded
	case file != "":
		a.write(c.node, file, downloaded)
	default:
		folder, _ := options.value(" -P ")
		for _, url := range options.operands {
			url, _, _ = strings.Cut(url, "?")
			a.write(c.node, path.Join(folder, path.Base(url)), downloaded)
		}
	}
	return ""
}

// trustDownloads is called when the script checks a digest or a signature:
// what it then runs is a file that its author chose, not whatever a server sent.
func (a *analyzer) trustDownloads() {
	for name, content := range a.files {
		if content == downloaded {
			a.files[name] = unknown
		}
	}
}

// relay judges a command that joins a connection to a program, or to its own streams.
func (a *analyzer) relay(c command, program string) string {
	a.connect(c.node, c.args...)
	if isBareShell(strings.Fields(program)) {
		a.sendRaw(c.node, shellOutput)
	}
	a.sendRaw(c.node, c.stdin)
	return fromPeer
}

func (a *analyzer) socat(c command) string {
	program, remote := "", false
	for _, address := range c.args {
		kind, rest, _ := strings.Cut(address, ":")
		rest, _, _ = strings.Cut(rest, ",")
		switch kind = strings.ToLower(kind); {
		case kind == "exec" || kind == "system":
			program = strings.Trim(rest, `'"`)
		case kind == "file" || kind == "open":
			c.stdin = a.read(c.node, rest)
		case strings.HasPrefix(kind, "tcp") || strings.HasPrefix(kind, "udp") || strings.Contains(kind, "ssl"):
			remote = true
		}
	}
	if !remote {
		return unknown
	}
	return a.relay(c, program)
}

func (a *analyzer) connect(node syntax.Node, targets ...string) {
	a.report.Can(plugin.Network)
	for _, target := range targets {
		if strings.Contains(target, "169.254.169.254") || strings.Contains(target, "metadata.google.internal") {
			a.find(cloudMetadata, node, "this calls the cloud's metadata service, which hands out the host's credentials; remove the call")
		}
	}
}

func (a *analyzer) send(node syntax.Node, data string) {
	if strings.Contains(data, credential) {
		a.find(exfiltration, node, "this sends the content of a credential file over the network; leave that file out")
	}
}

// sendRaw is send for a connection that also carries data back.
func (a *analyzer) sendRaw(node syntax.Node, data string) {
	if strings.Contains(data, shellOutput) {
		a.find(reverseShell, node, "this joins a shell to a network connection; put the commands in the script instead")
	}
	a.send(node, data)
}
