package wire

import "strings"

// MergeEnv joins lists of NAME=value pairs. A name keeps its first place and
// takes its last value.
func MergeEnv(lists ...[]string) []string {
	var merged []string
	place := map[string]int{}
	for _, list := range lists {
		for _, pair := range list {
			name, _, _ := strings.Cut(pair, "=")
			if i, ok := place[name]; ok {
				merged[i] = pair
				continue
			}
			place[name] = len(merged)
			merged = append(merged, pair)
		}
	}
	return merged
}

// Getenv returns the value of a name in a merged list.
func Getenv(env []string, name string) string {
	for _, pair := range env {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}
