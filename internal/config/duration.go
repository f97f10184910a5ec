package config

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sluice-run/sluice/internal/suggest"
)

// A Duration is written as "90s", "12h", "30d", "2w", "18mo" or "7y", or as a sum such as "1y6mo".
type Duration time.Duration

// longestYears keeps a duration, and a time that far from now, within Go's range.
const longestYears = 200

var calendarUnits = regexp.MustCompile(`^(?:(\d{1,6})y)?(?:(\d{1,6})mo)?(?:(\d{1,6})w)?(?:(\d{1,6})d)?(.*)$`)

// ParseDuration reads a positive duration. Years and months are as long as they can be on any calendar date, so that
// nothing is kept for less time than was asked.
func ParseDuration(text string) (time.Duration, error) {
	malformed := fmt.Errorf(`%s is not a duration such as "90s", "12h", "30d", "18mo" or "7y"`, suggest.Quote(text))
	parts := calendarUnits.FindStringSubmatch(text)
	if parts == nil {
		return 0, malformed
	}
	count := func(i int) int {
		n, _ := strconv.Atoi(parts[i]) // A unit that is left out counts as zero.
		return n
	}
	months := 12*count(1) + count(2)
	years := months / 12
	leapDays := (years + 3) / 4
	days := 365*years + leapDays + 31*(months%12) + 7*count(3) + count(4)
	var rest time.Duration
	var err error
	if parts[5] != "" {
		rest, err = time.ParseDuration(parts[5])
	}
	switch {
	case err != nil || rest < 0 || (days == 0 && rest == 0):
		return 0, malformed
	case days+int(rest/time.Duration(day)) > 366*longestYears:
		return 0, fmt.Errorf("%s is longer than the limit of %d years", suggest.Quote(text), longestYears)
	}
	return time.Duration(days)*time.Duration(day) + rest, nil
}

// String gives whole days as such, and any other duration as Go does.
func (d Duration) String() string {
	if d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return time.Duration(d).String()
}

// UnmarshalYAML implements [yaml.Unmarshaler].
func (d *Duration) UnmarshalYAML(node *yaml.Node) error {
	span, err := ParseDuration(node.Value)
	if err != nil {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	*d = Duration(span)
	return nil
}
