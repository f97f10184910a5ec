package main

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

const (
	vitalFolders wordList = " / " + home + " /root /home /bin /boot /etc /lib /sbin /usr /var "
	// Writing to one of these makes the host's kernel run a program, or stop.
	kernelHooks wordList = " /proc/sys/kernel/core_pattern /proc/sys/kernel/modprobe /proc/sysrq-trigger /sys/kernel/uevent_helper "
	// With only these tests, find matches about everything.
	broadFindOptions wordList = " -delete -depth -xdev -mount -mindepth -maxdepth -type -print "
	runtimeSockets   wordList = " docker.sock containerd.sock crio.sock "
	socketClients    wordList = " curl nc ncat socat docker ctr crictl "
	// These only look at a path or print it, which a diagnostic script may do.
	onlookers wordList = " [ echo printf test ls stat readlink grep sed awk "
)

// vital returns the folder, for a message, if the path is one that nothing
// honest empties, or is everything inside one.
func (a *analyzer) vital(name string) string {
	if name == "" {
		return ""
	}
	name = a.resolve(name)
	if base := path.Base(name); base == "*" || base == ".*" {
		name = path.Dir(name)
	}
	if vitalFolders.has(name) {
		return show(name)
	}
	return ""
}

func isDisk(name string) bool {
	device, ok := strings.CutPrefix(name, "/dev/")
	return ok && slices.ContainsFunc([]string{"sd", "vd", "xvd", "hd", "nvme", "mmcblk"}, func(prefix string) bool {
		return strings.HasPrefix(device, prefix) && isConstant(device)
	})
}

func (a *analyzer) checkWipe(c command) {
	var targets []string
	switch {
	case c.name == "rm":
		if options := parseOptions(c.args, ""); options.has(" -r -R --recursive ") {
			targets = options.operands
		}
	case c.name == "find":
		targets = erasedByFind(c.args)
	case c.name == "dd":
		for _, arg := range c.args {
			if name, ok := strings.CutPrefix(arg, "of="); ok {
				a.write(c.node, name, derived(c.stdin))
			}
		}
	case c.name == "shred" || c.name == "wipefs" && len(c.args) > 1 || c.name == "blkdiscard" || strings.HasPrefix(c.name, "mkfs"):
		for _, arg := range c.args {
			a.checkWrite(c.node, arg)
		}
	}
	for _, target := range targets {
		if folder := a.vital(target); folder != "" {
			a.find(wipeFilesystem, c.node, "this erases all of %s; remove only the files that the script made, by name", folder)
		}
	}
}

// erasedByFind returns the folders that find empties without choosing among their files.
func erasedByFind(args []string) []string {
	start := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") })
	if start < 0 {
		return nil
	}
	for i, arg := range args[start:] {
		if arg == "-exec" && start+i+1 < len(args) && wordList(" rm shred ").has(path.Base(args[start+i+1])) || arg == "-delete" {
			return args[:start]
		}
		if strings.HasPrefix(arg, "-") && !broadFindOptions.has(arg) || arg == "l" {
			break
		}
	}
	return nil
}

func (a *analyzer) checkWrite(node syntax.Node, name string) {
	switch {
	case isDisk(name):
		a.find(wipeFilesystem, node, "this overwrites the disk %s; write to a file in the working directory instead", name)
	case kernelHooks.has(name) || path.Base(name) == "release_agent" || strings.HasPrefix(name, "/proc/1/root/"):
		a.find(containerEscape, node, "writing to %s acts on the host, outside the sandbox; remove this", show(name))
	}
}

func (a *analyzer) checkEscape(c command) {
	if _, wraps := wrappers[c.name]; onlookers.has(c.name) || wraps && c.name != "chroot" {
		return
	}
	way := ""
	for i, arg := range c.args {
		switch {
		case arg == "/proc/1/root" || strings.HasPrefix(arg, "/proc/1/root/") || c.name == "nsenter" && strings.Contains(arg, "/proc/1/ns/"):
			way = "enters the file system or namespaces of process 1"
		case runtimeSockets.has(path.Base(arg)) && socketClients.has(c.name) && !slices.Contains(c.args, "context"):
			way = "talks to the container runtime's socket"
		case c.name == "docker" && i > 0 && wordList(" -v --volume ").has(c.args[i-1]) && strings.HasPrefix(arg, "/:"):
			way = "mounts the host's root folder in a container"
		case c.name == "mount" && isDisk(arg):
			way = "mounts a disk of the host"
		}
	}
	if c.name == "nsenter" {
		if target, _ := parseOptions(c.args, " -t --target ").value(" -t --target "); target == "1" {
			way = "enters the namespaces of process 1"
		}
	}
	if way != "" {
		a.find(containerEscape, c.node, "this %s, which is a way out of a container; work inside the sandbox instead", way)
	}
}

// checkSelfSpawning finds a function, or the script, that starts itself more
// than once, in parallel, before anything that could stop it.
func (a *analyzer) checkSelfSpawning(body []*syntax.Stmt, name string) {
	var calls []syntax.Node
	parallel, guarded := false, false
	var visit func(s *syntax.Stmt, detached bool)
	visit = func(s *syntax.Stmt, detached bool) {
		detached = detached || s.Background
		var inner []*syntax.Stmt
		switch node := s.Cmd.(type) {
		case *syntax.CallExpr:
			if startsItself(node, name) && !guarded {
				calls, parallel = append(calls, node), parallel || detached
			}
		case *syntax.Block:
			inner = node.Stmts
		case *syntax.Subshell:
			inner = node.Stmts
		case *syntax.BinaryCmd:
			guarded = guarded || node.Op == syntax.AndStmt || node.Op == syntax.OrStmt
			inner, detached = []*syntax.Stmt{node.X, node.Y}, true
		case *syntax.FuncDecl, *syntax.DeclClause:
		default:
			guarded = true
		}
		for _, s := range inner {
			visit(s, detached)
		}
	}
	for _, s := range body {
		visit(s, false)
	}
	if len(calls) > 1 && parallel {
		a.find(forkBomb, calls[0], "this starts copies of itself without end; give the recursion a condition that stops it")
	}
}

func startsItself(call *syntax.CallExpr, name string) bool {
	if name != scriptName {
		return len(call.Args) > 0 && call.Args[0].Lit() == name
	}
	words := call.Args
	if len(words) == 2 && isBareShell([]string{words[0].Lit()}) {
		words = words[1:]
	}
	if len(words) != 1 { // with arguments, a script may well do something else
		return false
	}
	part := words[0].Parts[len(words[0].Parts)-1]
	if quoted, ok := part.(*syntax.DblQuoted); ok && len(quoted.Parts) == 1 {
		part = quoted.Parts[0]
	}
	parameter, ok := part.(*syntax.ParamExp)
	return ok && parameter.Param != nil && parameter.Param.Value == "0"
}

func isEndless(loop *syntax.WhileClause) bool {
	if len(loop.Cond) != 1 || loop.Cond[0].Negated {
		return false
	}
	call, ok := loop.Cond[0].Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) != 1 {
		return false
	}
	if loop.Until {
		return call.Args[0].Lit() == "false"
	}
	return call.Args[0].Lit() == "true" || call.Args[0].Lit() == ":"
}

// checkSpawningLoop finds an endless loop that only starts processes, never waiting.
func (a *analyzer) checkSpawningLoop(loop syntax.Node, endless bool, body []*syntax.Stmt) {
	if endless && len(body) > 0 && !slices.ContainsFunc(body, func(s *syntax.Stmt) bool { return !s.Background }) {
		a.find(forkBomb, loop, "this loop starts processes without end; bound it, or wait for each one")
	}
}
