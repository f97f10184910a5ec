package policies

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-run/sluice/internal/suggest"
)

// settingsFile is where the default bundle keeps its settings.
const settingsFile = "data.yaml"

var severities = []string{"info", "low", "medium", "high", "critical"}

// checkSettings compares the settings with those of the default bundle. Rego
// would read "false" as true and find nothing in a word that should be a list,
// and either would quietly allow. Names of one's own are left alone, unless one
// is close to a known name and no rule reads it.
func checkSettings(bundle Bundle, isRead func(path string) bool) error {
	var given, known yaml.Node
	if yaml.Unmarshal(bundle[settingsFile], &given) != nil || len(given.Content) == 0 {
		return nil //nolint:nilerr // Parsing the bundle reports what is not YAML.
	}
	if err := yaml.Unmarshal(Default()[settingsFile], &known); err != nil {
		return err
	}
	return checkSetting("", given.Content[0], known.Content[0], isRead)
}

var forms = map[string]string{
	"!!map": "a mapping", "!!seq": "a list", "!!bool": "true or false", "!!int": "a number", "!!float": "a number",
}

func checkSetting(path string, given, known *yaml.Node, isRead func(string) bool) error {
	fault := func(at *yaml.Node, format string, args ...any) error {
		return fmt.Errorf("%s:%d: %s", settingsFile, at.Line, fmt.Sprintf(format, args...))
	}
	if given.Alias != nil {
		given = given.Alias
	}
	if form := forms[known.ShortTag()]; form != forms[given.ShortTag()] {
		return fault(given, "%s must be %s", path, form)
	}
	var faults []error
	if strings.HasSuffix(path, "_severities") {
		for _, item := range given.Content {
			if !slices.Contains(severities, item.Value) {
				faults = append(faults, fault(item, "there is no severity %s: %s",
					suggest.Quote(item.Value), suggest.Hint(item.Value, severities)))
			}
		}
	}
	if given.Kind != yaml.MappingNode {
		return errors.Join(faults...)
	}
	fields := map[string]*yaml.Node{}
	for pair := range slices.Chunk(known.Content, 2) {
		fields[pair[0].Value] = pair[1]
	}
	names := slices.Sorted(maps.Keys(fields))
	for pair := range slices.Chunk(given.Content, 2) {
		name := pair[0].Value
		inner := strings.TrimPrefix(path+"."+name, ".")
		if fields[name] != nil {
			faults = append(faults, checkSetting(inner, pair[1], fields[name], isRead))
		} else if suggest.Nearest(name, names) != "" && !isRead(inner) {
			faults = append(faults, fault(pair[0], "nothing reads %s: %s", inner, suggest.Hint(name, names)))
		}
	}
	return errors.Join(faults...)
}
