// Package detections adds up what DLP found.
package detections

import (
	"slices"

	"github.com/sluice-run/sluice/internal/scan"
	sluicev1 "github.com/sluice-run/sluice/proto/sluice/v1"
)

const (
	maxFingerprints = 10
	// maxPlaces is where single places give way to their destination, so that
	// a list stays small and no count is lost.
	maxPlaces = 200
)

// Of returns the detection of one finding, with no place yet.
func Of(f scan.Finding) *sluicev1.Detection {
	return &sluicev1.Detection{
		Class: f.Class, Category: f.Category, Action: string(f.Action), Confidence: string(f.Confidence),
		Count: 1, Fingerprints: []string{f.Fingerprint},
	}
}

func rank(confidence string) int {
	return slices.Index([]scan.Confidence{scan.Low, scan.Medium, scan.High}, scan.Confidence(confidence))
}

// Add counts a detection into a list that has one item for each class, reason, place and action.
func Add(list []*sluicev1.Detection, d *sluicev1.Detection) []*sluicev1.Detection {
	place := d.Place
	find := func() int {
		return slices.IndexFunc(list, func(have *sluicev1.Detection) bool {
			return have.Class == d.Class && have.Reason == d.Reason && have.Action == d.Action &&
				have.Destination == d.Destination && have.Place == place
		})
	}
	i := find()
	if i < 0 && len(list) >= maxPlaces {
		place = d.Destination
		i = find()
	}
	if i < 0 {
		i = len(list)
		list = append(list, &sluicev1.Detection{
			Class: d.Class, Category: d.Category, Reason: d.Reason, Destination: d.Destination, Place: place, Action: d.Action,
		})
	}
	list[i].Count += d.Count
	if rank(d.Confidence) > rank(list[i].Confidence) {
		list[i].Confidence = d.Confidence
	}
	for _, fingerprint := range d.Fingerprints {
		if len(list[i].Fingerprints) < maxFingerprints && !slices.Contains(list[i].Fingerprints, fingerprint) {
			list[i].Fingerprints = append(list[i].Fingerprints, fingerprint)
		}
	}
	return list
}
