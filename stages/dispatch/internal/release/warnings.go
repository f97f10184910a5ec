package release

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-run/sluice/internal/policy"
	"github.com/sluice-run/sluice/internal/scan"
	"github.com/sluice-run/sluice/internal/scan/unpack"
	"github.com/sluice-run/sluice/pipeline"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

// maxNamed bounds the places that a warning lists.
const maxNamed = 10

var unopened = map[unpack.Reason]string{
	unpack.Image:       "an image",
	unpack.Binary:      "binary data",
	unpack.Encrypted:   "encrypted data",
	unpack.Corrupt:     "corrupt or truncated data",
	unpack.Limit:       "data too large or too deeply nested to unpack",
	unpack.Compression: "data in an unsupported compression",
}

// Name says what was found, for a message: its class, or why it could not be read.
func Name(found *sluicev1.Detection) string {
	if what, ok := unopened[unpack.Reason(found.Reason)]; ok {
		return what + ", which DLP cannot inspect (" + policy.Opaque + "-" + found.Reason + ")"
	}
	return found.Class
}

// Why says why policy does not let the content through unchanged.
func (v Verdict) Why() string {
	var classes, held []string
	for _, found := range v.Found {
		switch {
		case found.Action == string(scan.Allow):
		case found.Class == policy.Opaque:
			held = append(held, Name(found))
		case !slices.Contains(classes, found.Class):
			classes = append(classes, found.Class)
		}
	}
	if len(classes) > 0 {
		held = slices.Insert(held, 0, "data of class "+strings.Join(classes, ", "))
	}
	return "it holds " + strings.Join(held, ", and ")
}

// warnUninspected names what policy let out though DLP could not read all of it. Every client shows warnings.
func warnUninspected(result *sluicev1.Result) {
	var places []string
	for _, found := range result.Reported {
		withheld := func(a *sluicev1.Artifact) bool { return a.Path == found.Place && a.GetWithheld() != "" }
		if found.Class == policy.Opaque && !slices.ContainsFunc(result.Artifacts, withheld) {
			places = append(places, fmt.Sprintf("%s (%s)", found.Place, found.Reason))
		}
	}
	warn(result, "uninspected", "not inspected, apart from the text that DLP could find in them", places)
}

// warnMadeUp names the values that were let into a push or a diff for their low confidence.
func warnMadeUp(result *sluicev1.Result) {
	var places []string
	for _, found := range result.Reported {
		place := found.Class + " in " + found.Place
		inChange := found.Destination == "git-push" || found.Destination == "diff"
		if inChange && found.Confidence == string(scan.Low) && !slices.Contains(places, place) {
			places = append(places, place)
		}
	}
	warn(result, "low-confidence", "let through, since the values look made up or are published examples", places)
}

func warn(result *sluicev1.Result, rule, message string, places []string) {
	if len(places) > maxNamed {
		places = append(places[:maxNamed], "and more")
	}
	if len(places) > 0 {
		result.Warnings = append(result.Warnings, pipeline.Reason("dlp", rule, "%s: %s", message, strings.Join(places, ", ")))
	}
}
