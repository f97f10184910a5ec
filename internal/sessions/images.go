package sessions

import (
	"crypto/rand"
	"slices"
	"strings"

	innerv1 "github.com/sluice-run/sluice/internal/proto/sluice/inner/v1"
)

// maxDiscarded is more objects than a session gives up between three sweeps.
const maxDiscarded = 48

// ImageName returns a new name for one object of an image. The name starts with the session's generation,
// by which [Manager.Purge] finds it.
func ImageName(generation string) string { return generation + "-" + rand.Text() }

// writerOf returns the generation of the session that wrote an object.
func writerOf(object string) string {
	generation, _, _ := strings.Cut(object, "-")
	return generation
}

func objectsOf(image *innerv1.Image) []string {
	names := []string{image.GetFiles(), image.GetMemory(), image.GetListing().GetName()}
	for _, layer := range image.GetLayers() {
		names = append(names, layer.Name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// SetImage replaces a session's image with one that is safely stored.
func SetImage(record *innerv1.SessionRecord, image *innerv1.Image) {
	kept := objectsOf(image)
	Discard(record, slices.DeleteFunc(objectsOf(record.Image), func(name string) bool { return slices.Contains(kept, name) }))
	record.Image = image
}

// DropImage leaves a session with nothing to recover from.
func DropImage(record *innerv1.SessionRecord) {
	SetImage(record, nil)
	record.SavedInTurn = false
	record.Session.SavedTurn, record.Session.SavedAt, record.Session.SaveError = 0, nil, ""
}

// Discard tells the reconciler that a session will never name these objects again, so that it need not wait
// [SaveTimeout] to remove them. One that any record names is still safe.
func Discard(record *innerv1.SessionRecord, objects []string) {
	record.Discarded = append(record.Discarded, objects...)
	record.Discarded = record.Discarded[max(len(record.Discarded)-maxDiscarded, 0):]
}
