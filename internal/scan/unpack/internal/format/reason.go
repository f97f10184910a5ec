package format

// Reason says why some of a file could not be inspected.
type Reason string

// The reasons, as policy sees them.
const (
	ReasonImage       Reason = "image"
	ReasonBinary      Reason = "binary"
	ReasonEncrypted   Reason = "encrypted"
	ReasonCompression Reason = "compression"
	ReasonCorrupt     Reason = "corrupt"
	ReasonLimit       Reason = "limit"
)

// Error lets a reader fail with a reason.
func (r Reason) Error() string { return "not inspected: " + string(r) }

// Reason says why a file of this format, which has no reader, is not inspected.
func (f Format) Reason() Reason {
	switch f {
	case Image:
		return ReasonImage
	case Encrypted:
		return ReasonEncrypted
	case UnknownCompression:
		return ReasonCompression
	default:
		return ReasonBinary
	}
}
