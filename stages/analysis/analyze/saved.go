package analyze

import (
	"bytes"
	"fmt"

	"github.com/sluice-run/sluice/plugins"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxSavedWarnings bounds the warnings for a folder of scripts that were all saved alike.
const maxSavedWarnings = 10

// savedWarnings names the scripts that will fail because of how an editor saved them.
func savedWarnings(files []plugins.File, reports []plugins.FileReport) (all []*sluicev1.Reason) {
	for i, file := range files {
		if rule, cause := savedFault(file.Content, reports[i].Language); rule != "" && len(all) < maxSavedWarnings {
			all = append(all, &sluicev1.Reason{Stage: "analysis", Rule: rule, Message: fmt.Sprintf("%s %s", file.Path, cause)})
		}
	}
	return all
}

func savedFault(content []byte, language string) (rule, cause string) {
	opensWith := func(start string) bool { return bytes.HasPrefix(content, []byte(start)) }
	firstLine, _, _ := bytes.Cut(content, []byte("\n"))
	isShell := language == "bash"
	switch {
	case language == "" || language == "pip-requirements":
		return "", ""
	case opensWith("\xff\xfe") || opensWith("\xfe\xff"):
		return "encoding", "is UTF-16, which its interpreter cannot read: save it as UTF-8"
	case isShell && bytes.Contains(content, []byte("\r\n")):
		return "line-ends", "has CRLF line ends, and a shell takes each carriage return for part of a command: save it with LF line ends"
	case isShell && opensWith("\uFEFF"):
		return "encoding", "starts with a byte-order mark, which a shell takes for part of a command: save it without one"
	case opensWith("#!") && bytes.HasSuffix(firstLine, []byte("\r")):
		return "line-ends",
			`has CRLF line ends, so its "#!" line names no program: start it through its interpreter, or save it with LF line ends`
	}
	return "", ""
}
