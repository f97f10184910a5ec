package sluicev1

import "strings"

// Name returns the state as JSON spells it, such as "paused".
func (s State) Name() string {
	return strings.ToLower(strings.TrimPrefix(s.String(), "STATE_"))
}

// IsText reports whether [Display.Data] holds a media type as it is. Any other is base64.
func IsText(mediaType string) bool {
	return strings.HasPrefix(mediaType, "text/") || mediaType == "application/javascript" ||
		strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json") ||
		strings.HasSuffix(mediaType, "/xml") || strings.HasSuffix(mediaType, "+xml")
}
