package rules

import (
	"fmt"
	"strconv"
	"strings"
)

// readRuleSet reads the rules from the TOML that gitleaks or betterleaks is built with. It knows only the
// layout that their generators write, in a tenth of the time that a TOML parser would add to every start.
// The files are fixed when Sluice is built, and a test compares the result with such a parser's.
func readRuleSet(text string) ([]vendorRule, error) {
	const long = `'''`
	all := make([]vendorRule, 0, 512)
	inRule := false
	for text != "" {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		if strings.HasPrefix(line, "[") {
			if inRule = line == "[[rules]]"; inRule {
				all = append(all, vendorRule{})
			}
			continue
		}
		key, value, _ := strings.Cut(line, " = ")
		if value == long {
			_, text, _ = strings.Cut(text, long)
		}
		if !inRule {
			continue
		}
		var err error
		switch rule := &all[len(all)-1]; key {
		case "id":
			rule.ID, err = strconv.Unquote(value)
		case "regex":
			rule.Regex = strings.TrimSuffix(strings.TrimPrefix(value, long), long)
		case "entropy":
			rule.Entropy, err = strconv.ParseFloat(value, 64)
		case "secretGroup":
			rule.SecretGroup, err = strconv.Atoi(value)
		case "skipReport":
			rule.SkipReport, err = strconv.ParseBool(value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", line, err)
		}
	}
	return all, nil
}
