package release

import (
	"context"
	"strings"
)

// Arguments returns an argument list with its findings masked, cut short after so many bytes. It is scanned as one
// line, since a value may be known only by the argument before it. It counts nothing and stops nothing.
func (c *Client) Arguments(ctx context.Context, arguments []string, longest int) (masked []string) {
	line := strings.Join(arguments, " ")
	if line == "" {
		return nil
	}
	survey, err := c.survey(ctx, "metadata", "metadata", []byte(line))
	if err != nil {
		return []string{"[withheld]"}
	}
	edits, at := survey.Edits, 0
	for _, argument := range arguments {
		var text strings.Builder
		end := at + len(argument)
		for at < end {
			switch {
			case len(edits) > 0 && (int(edits[0].To) <= at || edits[0].From == edits[0].To): // It is past, or only adds a quote.
				edits = edits[1:]
			case len(edits) > 0 && int(edits[0].From) <= at:
				text.WriteString(edits[0].Text)
				at = min(int(edits[0].To), end)
			default:
				text.WriteByte(line[at])
				at++
			}
		}
		at++
		if text.Len() >= longest {
			return append(masked, strings.ToValidUTF8(text.String()[:longest], "")+"…")
		}
		masked, longest = append(masked, strings.ToValidUTF8(text.String(), "\uFFFD")), longest-text.Len()-1
	}
	return masked
}
